cc_library(
    name = "report",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = [
        "//core",
        "@libs//:fmt",
        "@libs//:json",
    ],
)
