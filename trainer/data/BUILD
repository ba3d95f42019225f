cc_library(
    name = "data",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = [
        "//core",
        "@libs//:fmt",
        "@libs//:xxhash",
    ],
)
