cc_test(
    name = "device_test",
    srcs = [
        "memory_test.cc",
        "stream_test.cc",
        "threads_test.cc",
    ],
    copts = ["-fopenmp"],
    deps = [
        "//cpu",
        "//cpu:memory",
        "//cpu:stream",
        "//cpu:threads",
        "@libs//:catch2",
    ],
)

cc_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        "//core",
        "//cpu",
        "//trainer/selftest",
        "@libs//:catch2",
        "@libs//:highway",
    ],
)
