load("//tools/rules:cuda.bzl", "HAS_CUDA", "NEEDS_CUDA")
load("//tools/rules:unity.bzl", "unity_library")

package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainer:__pkg__",
    "//trainer/setup:__pkg__",
])

# The entry point alone; a binary picks its implementation at link time.
cc_library(
    name = "api",
    hdrs = ["backend.h"],
    deps = [
        "//comm/collectives",
        "//comm/job",
    ],
)

alias(
    name = "nccl",
    actual = ":real" if HAS_CUDA else ":absent",
)

cc_library(
    name = "absent",
    srcs = ["absent.cc"],
    visibility = ["//tests/comm:__pkg__"],
    deps = [":api"],
    alwayslink = True,
)

# Links no NCCL, so that the same object runs on the stand-in.
unity_library(
    name = "host",
    srcs = [
        "backend.cc",
        "handles.cc",
    ],
    linkopts = ["-ldl"],
    separate_srcs = ["handles.h"],
    tags = NEEDS_CUDA,
    visibility = ["//visibility:private"],
    deps = [
        ":api",
        "//comm/collectives",
        "//comm/job",
        "//cuda:runtime",
        "@cuda_toolkit//:headers",
        "@libs//:fmt",
    ],
    alwayslink = True,
)

cc_library(
    name = "real",
    srcs = ["loader.cc"],
    tags = NEEDS_CUDA,
    visibility = ["//visibility:private"],
    deps = [
        ":host",
        "//cuda:shared_library",
        "@cuda_toolkit//:cudart",
        "@cuda_toolkit//:headers",
    ],
    alwayslink = True,
)

cc_library(
    name = "simulated",
    testonly = True,
    tags = NEEDS_CUDA,
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":host",
        "//tests/cuda_sim/nccl",
    ],
)
