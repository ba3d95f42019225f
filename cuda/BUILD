load("//tools/rules:cuda.bzl", "HAS_CUDA", "NEEDS_CUDA")
load("//tools/rules:unity.bzl", "unity_library")

cc_library(
    name = "api",
    hdrs = ["backend.h"],
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
        "//trainer:__pkg__",
        "//trainer/setup:__pkg__",
    ],
    deps = ["//core"],
)

alias(
    name = "cuda",
    actual = ":real" if HAS_CUDA else ":absent",
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
        "//trainer:__pkg__",
        "//trainer/setup:__pkg__",
    ],
)

cc_library(
    name = "gpu_info",
    srcs = ["gpu_info.cc"],
    hdrs = ["gpu_info.h"],
    deps = [":api"],
    alwayslink = True,
)

cc_library(
    name = "absent",
    srcs = ["absent.cc"],
    visibility = ["//tests/cuda:__pkg__"],
    deps = [
        ":api",
        ":gpu_info",
    ],
    alwayslink = True,
)

# What kernels see of the runtime layer. nvcc brings its own CUDA headers.
cc_library(
    name = "launch_interfaces",
    hdrs = [
        "gpu.h",
        "status.h",
    ],
    tags = NEEDS_CUDA,
    visibility = [
        "//cuda/kernels:__pkg__",
        "//cuda/update:__pkg__",
    ],
    deps = ["//core:interfaces"],
)

# Like `host`, it links no CUDA library, so that the same objects run on the simulator.
cc_library(
    name = "runtime",
    srcs = [
        "status.cc",
        "stream.cc",
    ],
    hdrs = ["stream.h"],
    tags = NEEDS_CUDA,
    visibility = [
        "//comm/nccl:__pkg__",
        "//cuda/update:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":launch_interfaces",
        "//core",
        "@cuda_toolkit//:headers",
        "@libs//:fmt",
    ],
)

cc_library(
    name = "cudnn_interface",
    hdrs = ["cudnn_graphs.h"],
    tags = NEEDS_CUDA,
    visibility = ["//tests:__subpackages__"],
    deps = [":runtime"],
)

# The frontend is slow to optimise, and does most of its work at start-up.
cc_library(
    name = "cudnn",
    srcs = ["cudnn_graphs.cc"],
    copts = ["-Og"],
    local_defines = ["CUDNN_FRONTEND_SKIP_JSON_LIB"],
    tags = NEEDS_CUDA,
    deps = [
        ":cudnn_interface",
        "@cuda_toolkit//:cudnn_frontend",
    ],
    alwayslink = True,
)

cc_library(
    name = "shared_library",
    srcs = ["shared_library.cc"],
    hdrs = ["shared_library.h"],
    linkopts = ["-ldl"],
    visibility = [
        "//comm/nccl:__pkg__",
        "//tests/cuda:__pkg__",
    ],
    deps = [
        "//core",
        "@libs//:fmt",
    ],
)

cc_library(
    name = "loaders",
    srcs = glob(["*_loader.cc"]),
    tags = NEEDS_CUDA,
    deps = [
        ":shared_library",
        "@cuda_toolkit//:headers",
    ],
    alwayslink = True,
)

unity_library(
    name = "host",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "absent.cc",
            "gpu_info.cc",
            "*_loader.cc",
            "shared_library.cc",
            "cudnn_graphs.cc",
            "status.cc",
            "stream.cc",
        ],
    ),
    hdrs = [
        "fused_attention.h",
        "packed_attention.h",
    ],
    linkopts = ["-ldl"],  # NVTX looks for a profiler.
    separate_srcs = [
        "algorithm_store.h",
        "attention_check.h",
        "kernel_set.h",
        "matmul.h",
    ],
    tags = NEEDS_CUDA,
    deps = [
        ":api",
        ":cudnn_interface",
        ":gpu_info",
        ":runtime",
        "//core:hash",
        "//core/io",
        "//core/profile",
        "//cuda/kernels:headers",
        "//cuda/update:host",
    ],
    alwayslink = True,
)

cc_library(
    name = "real",
    tags = NEEDS_CUDA,
    deps = [
        ":cudnn",
        ":host",
        ":loaders",
        "//cuda/kernels:real",
        "//cuda/update:real",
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
        "//cuda/kernels:simulated",
        "//cuda/update:simulated",
        "//tests/cuda_sim:libraries",
    ],
)
