load("//tools/rules:unity.bzl", "unity_library")

# A Jinja engine that renders as the sandboxed environment of transformers does.
unity_library(
    name = "jinja",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/chat:__pkg__",
    ],
    deps = [
        "//core",
        "//core:utf8",
        "//core/json",
        "//trainer/tokenizer",
        "@libs//:fmt",
        "@libs//:utf8proc",
    ],
)
