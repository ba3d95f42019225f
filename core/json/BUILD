load("//tools/rules:unity.bzl", "unity_library")

# Parses and writes JSON, over nlohmann/json.
unity_library(
    name = "json",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@libs//:fmt",
        "@libs//:json",
    ],
)
