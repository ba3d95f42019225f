load("//tools/rules:unity.bzl", "unity_library")

unity_library(
    name = "engine",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/checkpoint:__pkg__",
        "//trainer/cli:__pkg__",
        "//trainer/huggingface:__pkg__",
        "//trainer/loop:__pkg__",
        "//trainer/plan:__pkg__",
        "//trainer/setup:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//comm/collectives",
        "//comm/health",
        "//core",
        "//core:hash",
        "//core/cost",
        "//core/profile",
        "//core/update",
        "//optim",
        "//trainer/data:batch",
        "//trainer/nn",
        "@libs//:fmt",
    ],
)
