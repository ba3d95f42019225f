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
            "matrix.*",
            "reference*",
            "selftest.h",
            "timing.h",
        ],
    ),
    hdrs = [
        "reference.h",
        "selftest.h",
        "timing.h",
    ],
    deps = [
        ":reference",
        "//comm:communicator",
        "//core",
        "//core/cost",
        "//optim",
        "@libs//:fmt",
    ],
)
