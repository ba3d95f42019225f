load("//tools/rules:unity.bzl", "unity_library")

# What a run prints and records.
unity_library(
    name = "metrics",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/checkpoint:__pkg__",
        "//trainer/cli:__pkg__",
        "//trainer/loop:__pkg__",
        "//trainer/run:__pkg__",
        "//trainer/setup:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//comm/job",
        "//core",
        "//core/io",
        "//core/json",
        "//core/profile",
        "//core/update",
        "//trainer/data:task_metrics",
        "@libs//:fmt",
        "@libs//:json",
    ],
)
