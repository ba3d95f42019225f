cc_library(
    name = "optim",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = [
        "//core",
        "//core/profile",
        "//core/update",
        "@libs//:fmt",
    ],
)
