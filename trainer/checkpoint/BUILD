cc_library(
    name = "checkpoint",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = [
        "//core",
        "//optim",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/model",
        "@libs//:fmt",
        "@libs//:json",
        "@libs//:xxhash",
    ],
)
