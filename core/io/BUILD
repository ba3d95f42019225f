load("//tools/rules:unity.bzl", "unity_library")

# File locks, folders that appear in one step, and other helpers over core/file.h.
unity_library(
    name = "io",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@libs//:fmt",
    ],
)
