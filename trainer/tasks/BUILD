load("//tools/rules:unity.bzl", "unity_library")

# Text and speech: each turns a config's data and model into datasets and blocks.
unity_library(
    name = "tasks",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
        "//trainer/plan:__pkg__",
        "//trainer/run:__pkg__",
        "//trainer/setup:__pkg__",
    ],
    deps = [
        "//comm/health",
        "//comm/job",
        "//comm/launch",
        "//core",
        "//core:hash",
        "//core/json",
        "//trainer/chat",
        "//trainer/checkpoint",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/hub",
        "//trainer/huggingface",
        "//trainer/metrics",
        "//trainer/model",
        "//trainer/nn",
        "//trainer/speech",
        "//trainer/tokenizer",
        "@libs//:fmt",
    ],
)
