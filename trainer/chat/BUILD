load("//tools/rules:unity.bzl", "unity_library")

# Chat templates: the ids of a conversation, and its loss mask.
unity_library(
    name = "chat",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
        "//trainer/data:__subpackages__",
        "//trainer/huggingface:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//core",
        "//core:hash",
        "//core:utf8",
        "//core/json",
        "//trainer/chat/jinja",
        "//trainer/tokenizer",
        "@libs//:fmt",
    ],
)
