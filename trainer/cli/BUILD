cc_library(
    name = "cli",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__pkg__",
    ],
    deps = [
        "//comm",
        "//core",
        "//core:hash",
        "//trainer/checkpoint",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/model",
        "//trainer/report",
        "//trainer/run",
        "//trainer/selftest",
        "@libs//:cli11",
        "@libs//:fmt",
    ],
)
