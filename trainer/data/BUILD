load("//tools/rules:unity.bzl", "unity_library")

unity_library(
    name = "data",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "byte_stream.cc",
            "source.cc",
            "text_batch.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "batch.h",
            "byte_stream.h",
            "source.h",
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
        ":byte_stream",
        ":source",
        ":task_metrics",
        "//core",
        "//core:hash",
        "//core:utf8",
        "//core/io",
        "//core/json",
        "//trainer/chat",
        "//trainer/data/containers",
        "//trainer/data/records",
        "//trainer/tokenizer",
        "@libs//:fmt",
    ],
)

cc_library(
    name = "source",
    srcs = ["source.cc"],
    hdrs = ["source.h"],
    visibility = [
        ":__subpackages__",
        "//trainer/checkpoint:__pkg__",
        "//trainer/config:__pkg__",
        "//trainer/speech:__pkg__",
    ],
)

cc_library(
    name = "byte_stream",
    srcs = ["byte_stream.cc"],
    hdrs = ["byte_stream.h"],
    visibility = [":__subpackages__"],
    deps = [
        "//core",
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
        "//trainer/tasks:__pkg__",
    ],
    deps = ["//core"],
)
