package(default_visibility = [
    "//tests:__subpackages__",
    "//trainer/cli:__pkg__",
])

cc_library(
    name = "reference",
    srcs = ["matrix.cc"] + glob(["reference*.cc"]),
    hdrs = ["matrix.h"] + glob(["reference*.h"]),
    copts = ["-O3"],  # Vectorises the plain loops.
    deps = [
        "//core",
        "//core/update",
    ],
)

cc_library(
    name = "selftest",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "compare.h",
            "matrix.*",
            "kernel_harness.h",
            "reference*",
            "selftest.h",
            "timing.h",
        ],
    ),
    hdrs = [
        "compare.h",
        "kernel_harness.h",
        "reference.h",
        "selftest.h",
        "timing.h",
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
