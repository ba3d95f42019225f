# Text and speech: each turns a config's data and model into datasets and blocks.
cc_library(
    name = "tasks",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
        "//trainer/plan:__pkg__",
        "//trainer/run:__pkg__",
        "//trainer/setup:__pkg__",
    ],
    deps = [
        "//comm/health",
        "//comm/job",
        "//comm/launch",
        "//core",
        "//core:hash",
        "//trainer/checkpoint",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/metrics",
        "//trainer/model",
        "//trainer/speech",
        "//trainer/tokenizer",
        "@libs//:fmt",
    ],
)
