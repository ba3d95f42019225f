load("//tools/rules:unity.bzl", "unity_library")

# Reads and writes the model folders of transformers, and finds them in the hub's cache.
unity_library(
    name = "huggingface",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
        "//trainer/plan:__pkg__",
        "//trainer/run:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//core",
        "//core/io",
        "//core/json",
        "//trainer/checkpoint",
        "//trainer/model",
        "//trainer/nn",
        "@libs//:fmt",
        "@libs//:json",
    ],
)
