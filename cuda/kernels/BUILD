load("//tools/rules:cuda.bzl", "NEEDS_CUDA", "nvcc_objects")

package(default_visibility = ["//cuda:__subpackages__"])

cc_library(
    name = "headers",
    hdrs = glob([
        "*.cuh",
        "*.h",
    ]),
    tags = NEEDS_CUDA,
    deps = ["//cuda:launch_interfaces"],
)

nvcc_objects(
    name = "objects",
    srcs = glob(["*.cu"]),
    tags = NEEDS_CUDA,
    deps = [":headers"],
)

cc_library(
    name = "real",
    srcs = [":objects"],
    linkstatic = True,
    tags = NEEDS_CUDA,
    alwayslink = True,
)

# The same sources as host C++.
cc_library(
    name = "simulated",
    testonly = True,
    srcs = glob(["*.cu"]),
    copts = [
        "-xc++",
        "-include tests/cuda_sim/intrinsics.h",
        "-O1",
        "-fno-strict-aliasing",
        "-Wno-unknown-pragmas",
    ],
    tags = NEEDS_CUDA,
    deps = [
        ":headers",
        "//tests/cuda_sim:threads",
    ],
    alwayslink = True,
)
