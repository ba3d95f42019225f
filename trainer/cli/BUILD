load("//tools/rules:unity.bzl", "unity_library")

# From what tools/workspace-status prints.
genrule(
    name = "commit",
    outs = ["commit.cc"],
    cmd = """commit=$$(sed -n 's/^STABLE_COMMIT //p' bazel-out/stable-status.txt)
        echo "namespace trainer { extern const char kCommit[] = \\"$${commit:-unknown}\\"; }" >$@""",
    stamp = True,
)

cc_library(
    name = "version",
    srcs = [
        "version.cc",
        ":commit",
    ],
    hdrs = ["version.h"],
    linkopts = ["-ldl"],
    deps = [
        "//trainer/setup",
        "@libs//:cli11",
        "@libs//:fmt",
        "@libs//:highway",
        "@libs//:json",
        "@libs//:onednn",
        "@libs//:ucc",
    ],
)

unity_library(
    name = "cli",
    srcs = glob(
        ["*.cc"],
        exclude = ["version.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__pkg__",
    ],
    deps = [
        ":version",
        "//comm/job",
        "//comm/launch",
        "//core",
        "//core:hash",
        "//core/io",
        "//core/json",
        "//trainer/chat",
        "//trainer/checkpoint",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/huggingface",
        "//trainer/metrics",
        "//trainer/model",
        "//trainer/plan",
        "//trainer/report",
        "//trainer/run",
        "//trainer/selftest",
        "//trainer/setup",
        "//trainer/speech",
        "//trainer/tasks",
        "//trainer/tokenizer",
        "@libs//:cli11",
        "@libs//:fmt",
    ],
)
