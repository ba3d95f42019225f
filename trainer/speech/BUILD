cc_library(
    name = "speech",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//core",
        "//core:hash",
        "//trainer/data",
        "//trainer/model",
        "//trainer/tokenizer",
        "@libs//:eigen",
        "@libs//:fmt",
        "@libs//:json",
        "@libs//:sndfile",
    ],
)
