load("//tools/rules:unity.bzl", "unity_library")

unity_library(
    name = "profile",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@libs//:fmt",
    ],
)
