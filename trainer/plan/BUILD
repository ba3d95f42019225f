load("//tools/rules:unity.bzl", "unity_library")

unity_library(
    name = "plan",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
    ],
    deps = [
        "//core",
        "//core/cost",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/hub",
        "//trainer/huggingface",
        "//trainer/model",
        "//trainer/setup",
        "//trainer/tasks",
        "@libs//:fmt",
        "@libs//:json",
    ],
)
