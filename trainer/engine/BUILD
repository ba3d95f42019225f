cc_library(
    name = "engine",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/checkpoint:__pkg__",
        "//trainer/cli:__pkg__",
        "//trainer/plan:__pkg__",
        "//trainer/run:__pkg__",
    ],
    deps = [
        "//comm:lanes",
        "//comm:pulse",
        "//core",
        "//core:hash",
        "//core/profile",
        "//core/update",
        "//optim",
        "//trainer/data",
        "//trainer/model",
        "@libs//:fmt",
    ],
)
