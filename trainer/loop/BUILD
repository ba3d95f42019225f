load("//tools/rules:unity.bzl", "unity_library")

# The training loop and its policies.
unity_library(
    name = "loop",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/run:__pkg__",
    ],
    deps = [
        "//comm/job",
        "//comm/launch",
        "//comm/net",
        "//core",
        "//optim",
        "//trainer/checkpoint",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/metrics",
        "//trainer/setup",
        "@libs//:fmt",
    ],
)
