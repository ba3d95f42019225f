load("//tools/rules:unity.bzl", "unity_library")

package(default_visibility = [
    "//tests:__subpackages__",
    "//trainer/cli:__pkg__",
])

unity_library(
    name = "reference",
    srcs = ["matrix.cc"] + glob(["reference*.cc"]),
    hdrs = ["matrix.h"] + glob(["reference*.h"]),
    copts = ["-O3"],  # Vectorises the plain loops.
    deps = [
        "//core",
        "//core/update",
    ],
)

unity_library(
    name = "selftest",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "matrix.cc",
            "reference*",
        ],
    ),
    hdrs = [
        "compare.h",
        "kernel_harness.h",
        "reference.h",
        "selftest.h",
        "timing.h",
    ],
    separate_srcs = [
        "cases.h",
        "kernel_check.h",
        "timer.h",
    ],
    deps = [
        ":reference",
        "//comm/collectives",
        "//core",
        "//core/cost",
        "//optim",
        "@libs//:fmt",
    ],
)
