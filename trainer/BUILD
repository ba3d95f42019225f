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

# The program looks for this beside itself, and loads it for Parquet, Arrow and CSV files.
cc_binary(
    name = "libtrainer_arrow.so",
    linkshared = True,
    visibility = ["//tests:__subpackages__"],
    deps = ["//trainer/data/arrow"],
)

cc_binary(
    name = "trainer",
    data = [":libtrainer_arrow.so"],
    visibility = ["//visibility:public"],
    deps = _PARTS,
)

# The same under another name, which tools/package builds with other settings.
cc_binary(
    name = "packaged",
    data = [":libtrainer_arrow.so"],
    tags = ["manual"],
    deps = _PARTS,
)
