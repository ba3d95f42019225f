cc_library(
    name = "data",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/checkpoint:__pkg__",
        "//trainer/cli:__pkg__",
        "//trainer/config:__pkg__",
        "//trainer/engine:__pkg__",
        "//trainer/model:__pkg__",
        "//trainer/plan:__pkg__",
        "//trainer/run:__pkg__",
    ],
    deps = [
        "//core",
        "//core:hash",
        "//trainer/tokenizer",
        "@libs//:fmt",
        "@libs//:json",
        "@libs//:zlib",
        "@libs//:zstd",
    ],
)
