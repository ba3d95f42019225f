load("//tools/rules:cuda.bzl", "NEEDS_CUDA")

# Linked in place of libnccl.
cc_library(
    name = "nccl",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    tags = NEEDS_CUDA,
    visibility = [
        "//comm/nccl:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//comm/collectives",
        "//core",
        "//tests/cuda_sim:runtime",
        "@cuda_toolkit//:headers",
        "@libs//:fmt",
    ],
    alwayslink = True,
)
