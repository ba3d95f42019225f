load("//tools/rules:unity.bzl", "unity_library")

# The interface to collectives, and the streams that they run on.
unity_library(
    name = "collectives",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//comm/nccl:__pkg__",
        "//comm/ucc:__pkg__",
        "//tests:__subpackages__",
        "//trainer/engine:__pkg__",
        "//trainer/nn:__pkg__",
        "//trainer/selftest:__pkg__",
        "//trainer/setup:__pkg__",
    ],
    deps = [
        "//comm/health",
        "//core",
        "//core/profile",
    ],
)
