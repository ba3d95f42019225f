load("//tools/rules:cuda.bzl", "HAS_CUDA", "NEEDS_CUDA")

cc_library(
    name = "api",
    hdrs = ["backend.h"],
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = ["//core"],
)

alias(
    name = "cuda",
    actual = ":real" if HAS_CUDA else ":absent",
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
        "//trainer:__subpackages__",
    ],
)

cc_library(
    name = "card",
    srcs = ["card.cc"],
    hdrs = ["card.h"],
)

cc_library(
    name = "absent",
    srcs = ["absent.cc"],
    visibility = ["//tests/cuda:__pkg__"],
    deps = [
        ":api",
        ":card",
    ],
    alwayslink = True,
)

# Like `host`, it links no CUDA library, so that the same objects run on the simulator.
cc_library(
    name = "runtime",
    srcs = [
        "status.cc",
        "stream.cc",
    ],
    hdrs = [
        "gpu.h",
        "status.h",
        "stream.h",
    ],
    tags = NEEDS_CUDA,
    visibility = [
        "//comm/nccl:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//core",
        "@cuda_toolkit//:headers",
        "@libs//:fmt",
    ],
)

cc_library(
    name = "host",
    srcs = [
        "device.cc",
        "probe.cc",
    ],
    tags = NEEDS_CUDA,
    deps = [
        ":api",
        ":card",
        ":runtime",
    ],
    alwayslink = True,
)

cc_library(
    name = "real",
    tags = NEEDS_CUDA,
    deps = [
        ":host",
        "@cuda_toolkit//:cudart",
    ],
)

cc_library(
    name = "simulated",
    testonly = True,
    tags = NEEDS_CUDA,
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":host",
        "//tests/cuda_sim:runtime",
    ],
)
