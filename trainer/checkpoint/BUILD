load("//tools/rules:unity.bzl", "unity_library")

unity_library(
    name = "checkpoint",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
        "//trainer/huggingface:__pkg__",
        "//trainer/loop:__pkg__",
        "//trainer/run:__pkg__",
        "//trainer/setup:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//comm/job",
        "//core",
        "//core:hash",
        "//core/io",
        "//core/json",
        "//optim",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/metrics",
        "//trainer/model",
        "@libs//:fmt",
        "@libs//:json",
        "@libs//:xxhash",
    ],
)
