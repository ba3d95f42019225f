package(default_visibility = [
    "//tests:__subpackages__",
    "//trainer/cli:__pkg__",
])

cc_library(
    name = "reference",
    srcs = [
        "matrix.cc",
        "reference.cc",
        "reference_attention.cc",
        "reference_kernels.cc",
    ],
    hdrs = [
        "matrix.h",
        "reference.h",
        "reference_kernels.h",
    ],
    copts = ["-O3"],  # Vectorises the plain loops.
    deps = ["//core"],
)

cc_library(
    name = "selftest",
    srcs = [
        "cases.cc",
        "cases.h",
        "collectives.cc",
        "compare.cc",
        "compare.h",
        "loss_cases.cc",
        "product_cases.cc",
        "row_cases.cc",
        "selftest.cc",
        "station.cc",
        "station.h",
        "timing.cc",
        "trial.cc",
        "trial.h",
        "update_cases.cc",
    ],
    hdrs = [
        "reference.h",
        "selftest.h",
        "timing.h",
    ],
    deps = [
        ":reference",
        "//comm:communicator",
        "//core",
        "@libs//:fmt",
    ],
)
