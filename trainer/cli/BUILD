cc_library(
    name = "cli",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = [
        "//comm",
        "//core",
        "//trainer/checkpoint",
        "//trainer/config",
        "//trainer/report",
        "//trainer/run",
        "//trainer/selftest",
        "@libs//:cli11",
        "@libs//:fmt",
    ],
)
