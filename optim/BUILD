load("//tools/rules:unity.bzl", "unity_library")

unity_library(
    name = "optim",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = [
        "//core",
        "//core/profile",
        "//core/update",
        "@libs//:fmt",
    ],
)
