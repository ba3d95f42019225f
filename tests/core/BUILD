cc_test(
    name = "core_test",
    srcs = [
        "dtype_test.cc",
        "file_test.cc",
        "memory_test.cc",
        "random_test.cc",
    ],
    deps = [
        "//core",
        "@libs//:catch2",
    ],
)
