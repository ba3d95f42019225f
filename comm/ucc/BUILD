load("//tools/rules:unity.bzl", "unity_library")

unity_library(
    name = "ucc",
    srcs = glob(["*.cc"]),
    hdrs = ["backend.h"],
    linkopts = ["-ldl"],
    separate_srcs = [
        "context.h",
        "library.h",
        "team.h",
    ],
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
        "//trainer:__pkg__",
        "//trainer/setup:__pkg__",
    ],
    deps = [
        "//comm/collectives",
        "//comm/job",
        "//cpu:stream",
        "@libs//:fmt",
        "@libs//:ucc",
    ],
)
