# What kernels need: no library headers, so that nvcc can read all of it.
cc_library(
    name = "interfaces",
    hdrs = glob(
        ["*.h"],
        exclude = [
            "arena.h",
            "backward_reader.h",
            "file.h",
            "hash.h",
            "text.h",
            "watched_path.h",
        ],
    ),
    visibility = ["//visibility:public"],
)

cc_library(
    name = "core",
    srcs = [
        "arena.cc",
        "device.cc",
        "dtype.cc",
        "error.cc",
        "file.cc",
        "tensor.cc",
        "text.cc",
    ],
    hdrs = [
        "arena.h",
        "file.h",
        "text.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":interfaces",
        "@libs//:fmt",
    ],
)

cc_library(
    name = "hash",
    srcs = ["hash.cc"],
    hdrs = ["hash.h"],
    visibility = ["//visibility:public"],
    deps = [
        "@libs//:fmt",
        "@libs//:xxhash",
    ],
)

cc_library(
    name = "backward_reader",
    srcs = ["backward_reader.cc"],
    hdrs = ["backward_reader.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        "@libs//:fmt",
    ],
)

cc_library(
    name = "watched_path",
    srcs = ["watched_path.cc"],
    hdrs = ["watched_path.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        "@libs//:fmt",
    ],
)
