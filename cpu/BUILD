cc_library(
    name = "threads",
    srcs = ["threads.cc"],
    hdrs = ["threads.h"],
    copts = ["-fopenmp"],
    linkopts = ["-fopenmp"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//core:interfaces"],
)

cc_library(
    name = "stream",
    srcs = ["stream.cc"],
    hdrs = ["stream.h"],
    visibility = [
        "//comm/ucc:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":threads",
        "//core",
    ],
)
