load("//tools/rules:unity.bzl", "unity_library")

# Blocks and their parts, which know no model family and no task.
unity_library(
    name = "nn",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/engine:__pkg__",
        "//trainer/huggingface:__pkg__",
        "//trainer/model:__pkg__",
        "//trainer/setup:__pkg__",
        "//trainer/speech:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//comm/collectives",
        "//core",
        "//trainer/data:batch",
        "@libs//:fmt",
    ],
)
