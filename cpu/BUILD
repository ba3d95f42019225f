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
    srcs = [
        "copy.cc",
        "copy.h",
        "stream.cc",
    ],
    hdrs = ["stream.h"],
    visibility = [
        "//comm/ucc:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":threads",
        "//core",
        "@libs//:highway",
    ],
)

cc_library(
    name = "cpu",
    srcs = glob(
        [
            "*.cc",
            "*.h",
            "update/*",
        ],
        exclude = [
            "backend.h",
            "copy.*",
            "memory.*",
            "stream.*",
            "threads.*",
        ],
    ),
    hdrs = ["backend.h"],
    copts = [
        "-O3",
        "-fopenmp-simd",
        # It warns of vectors passed to core/activation.h, which is always inlined.
        "-Wno-psabi",
        # Each of Highway's instruction sets compiles the loops again: keep the baseline, AVX2 and AVX-512.
        "'-DHWY_DISABLED_TARGETS=~(HWY_SCALAR|HWY_EMU128|HWY_SSE2|HWY_AVX2|HWY_AVX3)'",
    ],
    visibility = [
        "//tests:__subpackages__",
        "//trainer:__pkg__",
        "//trainer/setup:__pkg__",
    ],
    deps = [
        ":memory",
        ":stream",
        ":threads",
        "//core",
        "//core/update",
        "@libs//:fmt",
        "@libs//:highway",
        "@libs//:onednn",
    ],
)

cc_library(
    name = "memory",
    srcs = ["memory.cc"],
    hdrs = ["memory.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//core",
        "@libs//:fmt",
    ],
)
