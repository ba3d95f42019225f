load("//tools/rules:unity.bzl", "unity_library")

# Model families, their settings, and the language model that is built from them.
unity_library(
    name = "model",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/checkpoint:__pkg__",
        "//trainer/cli:__pkg__",
        "//trainer/config:__pkg__",
        "//trainer/huggingface:__pkg__",
        "//trainer/plan:__pkg__",
        "//trainer/setup:__pkg__",
        "//trainer/speech:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//core",
        "//trainer/data:batch",
        "//trainer/nn",
        "@libs//:fmt",
    ],
)
