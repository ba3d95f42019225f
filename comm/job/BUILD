load("//tools/rules:unity.bzl", "unity_library")

# The control channel, over which ranks agree and fail together.
unity_library(
    name = "job",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = [
        "//comm/nccl:__pkg__",
        "//comm/ucc:__pkg__",
        "//tests:__subpackages__",
        "//trainer/checkpoint:__pkg__",
        "//trainer/cli:__pkg__",
        "//trainer/huggingface:__pkg__",
        "//trainer/loop:__pkg__",
        "//trainer/metrics:__pkg__",
        "//trainer/run:__pkg__",
        "//trainer/setup:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//comm/health",
        "//comm/launch",
        "//comm/net",
        "//core",
        "//core/io",
        "@libs//:fmt",
    ],
)
