cc_library(
    name = "config",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = [
        "//core",
        "//trainer/data",
        "@libs//:fmt",
        "@libs//:yaml_cpp",
    ],
)
