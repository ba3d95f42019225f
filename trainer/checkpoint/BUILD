cc_library(
    name = "checkpoint",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
        "//trainer/run:__pkg__",
    ],
    deps = [
        "//comm",
        "//core",
        "//core:hash",
        "//optim",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/model",
        "//trainer/report",
        "@libs//:fmt",
        "@libs//:json",
        "@libs//:xxhash",
    ],
)
