load("//tools/rules:unity.bzl", "unity_library")

# Each rank's phase and progress, and the diagnosis of a stall.
unity_library(
    name = "health",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//comm/collectives:__pkg__",
        "//comm/job:__pkg__",
        "//comm/launch:__pkg__",
        "//tests:__subpackages__",
        "//trainer/engine:__pkg__",
        "//trainer/hub:__pkg__",
        "//trainer/huggingface:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//core",
        "@libs//:fmt",
    ],
)
