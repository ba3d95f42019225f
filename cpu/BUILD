load("//tools/rules:unity.bzl", "unity_library")

# Highway compiles these once for each instruction set.
HIGHWAY_SOURCES = [
    "activation.cc",
    "blocked_gemm.cc",
    "dequantize.cc",
    "dropout.cc",
    "norm.cc",
    "rotary.cc",
    "small_gemm.cc",
    "softmax.cc",
    "sum.cc",
    "vectors.cc",
]

# These belong to the other libraries here.
ELSEWHERE = [
    "backend.h",
    "copy.*",
    "memory.*",
    "stream.*",
    "threads.*",
]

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

unity_library(
    name = "cpu",
    srcs = glob(
        ["**/*.cc"],
        exclude = ELSEWHERE + HIGHWAY_SOURCES + ["update/pass.cc"],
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
    highway_srcs = HIGHWAY_SOURCES,
    separate_srcs = glob(
        ["**/*.h"],
        exclude = ELSEWHERE,
    ) + ["update/pass.cc"],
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
