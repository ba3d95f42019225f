# Everything but the GPU back end, which each binary picks at link time.
cc_library(
    name = "program",
    srcs = ["main.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//trainer/cli"],
    alwayslink = True,
)

_PARTS = [
    ":program",
    "//comm/nccl",
    "//cuda",
]

cc_binary(
    name = "trainer",
    visibility = ["//visibility:public"],
    deps = _PARTS,
)

# The same under another name, which tools/package builds with other settings.
cc_binary(
    name = "packaged",
    tags = ["manual"],
    deps = _PARTS,
)
