load("//tools/rules:unity.bzl", "unity_library")

# What kernels need: no library headers, so that nvcc can read all of it.
cc_library(
    name = "interfaces",
    hdrs = glob(
        ["*.h"],
        exclude = [
            "file.h",
            "hash.h",
            "text.h",
            "utf8.h",
        ],
    ),
    visibility = ["//visibility:public"],
)

unity_library(
    name = "core",
    srcs = [
        "arena.cc",
        "device.cc",
        "dtype.cc",
        "error.cc",
        "file.cc",
        "tensor.cc",
        "text.cc",
    ],
    hdrs = [
        "file.h",
        "text.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":interfaces",
        "@libs//:fmt",
    ],
)

cc_library(
    name = "hash",
    srcs = ["hash.cc"],
    hdrs = ["hash.h"],
    visibility = ["//visibility:public"],
    deps = [
        "@libs//:fmt",
        "@libs//:xxhash",
    ],
)

cc_library(
    name = "utf8",
    srcs = ["utf8.cc"],
    hdrs = ["utf8.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        "@libs//:fmt",
        "@libs//:utf8proc",
    ],
)
