cc_library(
    name = "report",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/checkpoint:__pkg__",
        "//trainer/cli:__pkg__",
        "//trainer/run:__pkg__",
    ],
    deps = [
        "//core",
        "//core:backward_reader",
        "//core:watched_path",
        "//core/profile",
        "//trainer/data:tally",
        "@libs//:fmt",
        "@libs//:json",
    ],
)
