load("//tools/rules:cuda.bzl", "NEEDS_CUDA", "cuda_kernels")

package(default_visibility = ["//cuda:__pkg__"])

cc_library(
    name = "headers",
    hdrs = glob([
        "*.cuh",
        "*.h",
    ]),
    tags = NEEDS_CUDA,
    deps = [
        "//core/update",
        "//cuda/kernels:headers",
    ],
)

cc_library(
    name = "host",
    srcs = ["kernel_set.cc"],
    tags = NEEDS_CUDA,
    deps = [
        ":headers",
        "//cuda:runtime",
    ],
)

cuda_kernels(
    name = "real",
    # Copies of a weight must stay bit-equal, whether a rank updates one in a pack or by itself.
    flags = ["--fmad=false"],
    simulated = "simulated",
    units = {"update": glob(["*.cu"])},
    deps = [":headers"],
)
