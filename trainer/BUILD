# Everything but the GPU back end, which each binary picks at link time.
cc_library(
    name = "program",
    srcs = ["main.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//trainer/cli"],
    alwayslink = True,
)

cc_binary(
    name = "trainer",
    visibility = ["//visibility:public"],
    deps = [
        ":program",
        "//comm/nccl",
        "//cuda",
    ],
)
