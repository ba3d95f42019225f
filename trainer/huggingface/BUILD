load("//tools/rules:unity.bzl", "unity_library")

# Reads and writes the model folders of transformers, and chooses their files on the hub.
unity_library(
    name = "huggingface",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//core",
        "//core/io",
        "//core/json",
        "//trainer/chat",
        "//trainer/checkpoint",
        "//trainer/hub",
        "//trainer/model",
        "//trainer/nn",
        "//trainer/tokenizer",
        "@libs//:fmt",
        "@libs//:json",
    ],
)
