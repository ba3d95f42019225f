load("//tools/rules:cuda.bzl", "NEEDS_CUDA", "cuda_kernels")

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

cuda_kernels(
    name = "real",
    simulated = "simulated",
    units = {
        "attention": glob(["*attention*.cu"]),
        "others": glob(
            ["*.cu"],
            exclude = ["*attention*"],
        ),
    },
    deps = [":headers"],
)
