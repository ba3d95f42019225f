load("//tools/rules:unity.bzl", "unity_library")

unity_library(
    name = "data",
    srcs = glob(
        ["*.cc"],
        exclude = ["text_batch.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "batch.h",
            "task_metrics.h",
            "text_batch.h",
        ],
    ),
    linkopts = ["-pthread"],
    visibility = [
        "//tests:__subpackages__",
        "//trainer/checkpoint:__pkg__",
        "//trainer/cli:__pkg__",
        "//trainer/config:__pkg__",
        "//trainer/loop:__pkg__",
        "//trainer/plan:__pkg__",
        "//trainer/run:__pkg__",
        "//trainer/setup:__pkg__",
        "//trainer/speech:__pkg__",
        "//trainer/tasks:__pkg__",
    ],
    deps = [
        ":batch",
        ":task_metrics",
        "//core",
        "//core:hash",
        "//core:utf8",
        "//core/io",
        "//core/json",
        "//trainer/chat",
        "//trainer/tokenizer",
        "@libs//:fmt",
        "@libs//:zlib",
        "@libs//:zstd",
    ],
)

cc_library(
    name = "task_metrics",
    hdrs = ["task_metrics.h"],
    visibility = ["//trainer/metrics:__pkg__"],
)

# The layouts of batches, for the layers that must not depend on files or tokenizers.
cc_library(
    name = "batch",
    srcs = ["text_batch.cc"],
    hdrs = [
        "batch.h",
        "text_batch.h",
    ],
    visibility = [
        "//trainer/engine:__pkg__",
        "//trainer/model:__pkg__",
        "//trainer/nn:__pkg__",
    ],
    deps = ["//core"],
)
