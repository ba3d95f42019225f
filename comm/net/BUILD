load("//tools/rules:unity.bzl", "unity_library")

# Sockets, and the messages on them.
unity_library(
    name = "net",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//comm/job:__pkg__",
        "//comm/launch:__pkg__",
        "//tests:__subpackages__",
        "//trainer/loop:__pkg__",
        "//trainer/run:__pkg__",
        "//trainer/setup:__pkg__",
    ],
    deps = [
        "//core",
        "//core/io",
        "@libs//:fmt",
    ],
)
