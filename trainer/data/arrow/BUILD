load("//tools/rules:unity.bzl", "unity_library")

# The only code that links Arrow. It becomes //trainer:libtrainer_arrow.so, which is loaded when a file needs it.
unity_library(
    name = "arrow",
    srcs = glob(["*.cc"]),
    hdrs = ["batch_reader.h"],
    visibility = ["//trainer:__pkg__"],
    deps = [
        ":api",
        "@libs//:arrow",
    ],
    alwayslink = True,
)

cc_library(
    name = "api",
    hdrs = ["api.h"],
    visibility = ["//trainer/data/containers:__pkg__"],
    deps = ["@libs//:arrow_abi"],
)
