load("//tools/rules:unity.bzl", "unity_library")

# From a config to an experiment, and to a rank that is ready to compute. Only it names a back end.
unity_library(
    name = "setup",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer/cli:__pkg__",
        "//trainer/loop:__pkg__",
        "//trainer/plan:__pkg__",
        "//trainer/run:__pkg__",
    ],
    deps = [
        "//comm/collectives",
        "//comm/job",
        "//comm/nccl:api",
        "//comm/net",
        "//comm/ucc",
        "//core",
        "//core/cost",
        "//core/update",
        "//cpu",
        "//cuda:api",
        "//optim",
        "//trainer/checkpoint",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/metrics",
        "//trainer/model",
        "//trainer/nn",
        "//trainer/tasks",
        "@libs//:fmt",
    ],
)
