load("//tools/rules:unity.bzl", "unity_library")

# Downloads files from the Hugging Face hub into the cache that huggingface_hub uses.
unity_library(
    name = "hub",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    visibility = [
        "//tests:__subpackages__",
        "//trainer/huggingface:__pkg__",
        "//trainer/plan:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//comm/health",
        "//comm/launch",
        "//core",
        "//core:utf8",
        "//core/io",
        "//core/json",
        "@libs//:curl",
        "@libs//:fmt",
    ],
)
