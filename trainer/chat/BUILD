# Chat templates: a Jinja engine, and the loss mask of a conversation.
cc_library(
    name = "chat",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
        "//trainer/data:__subpackages__",
        "//trainer/huggingface:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        "//core",
        "//core:hash",
        "//core:utf8",
        "//core/json",
        "//trainer/tokenizer",
        "@libs//:fmt",
    ],
)
