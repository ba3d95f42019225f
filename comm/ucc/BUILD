cc_library(
    name = "ucc",
    srcs = [
        "backend.cc",
        "context.cc",
        "context.h",
        "library.cc",
        "library.h",
        "team.cc",
        "team.h",
    ],
    hdrs = ["backend.h"],
    linkopts = ["-ldl"],
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
        "//trainer:__pkg__",
        "//trainer/setup:__pkg__",
    ],
    deps = [
        "//comm/collectives",
        "//comm/job",
        "//cpu:stream",
        "@libs//:fmt",
        "@libs//:ucc",
    ],
)
