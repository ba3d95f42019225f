load("//tools/rules:unity.bzl", "unity_library")

# The file formats that hold records or ids. Each gives rows as JSON values, and knows nothing of their meaning.
unity_library(
    name = "containers",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    visibility = [
        "//tests:__subpackages__",
        "//trainer/data:__subpackages__",
    ],
    deps = [
        "//core",
        "//core:utf8",
        "//core/json",
        "//trainer/data:byte_stream",
        "//trainer/data:source",
        "//trainer/data/arrow:api",
        "@libs//:fmt",
        "@libs//:json",
    ],
)
