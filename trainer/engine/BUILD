cc_library(
    name = "engine",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = [
        "//comm:chunked_reducer",
        "//core",
        "//optim",
        "//trainer/data",
        "//trainer/model",
        "@libs//:xxhash",
    ],
)
