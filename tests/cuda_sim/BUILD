load("//tools/rules:cuda.bzl", "NEEDS_CUDA")

package(
    default_testonly = True,
    default_visibility = [
        "//cuda:__pkg__",
        "//tests:__subpackages__",
    ],
)

# Linked in place of libcudart.
cc_library(
    name = "runtime",
    srcs = [
        "memory.cc",
        "runtime.cc",
        "scheduler.cc",
        "scheduler.h",
        "settings.cc",
        "settings.h",
    ],
    hdrs = [
        "memory.h",
        "simulator.h",
    ],
    linkopts = ["-pthread"],
    tags = NEEDS_CUDA,
    deps = [
        "//core",
        "@cuda_toolkit//:headers",
        "@libs//:fmt",
    ],
    alwayslink = True,
)
