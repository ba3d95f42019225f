cc_test(
    name = "io_test",
    srcs = ["io_test.cc"],
    deps = [
        "//core",
        "//core/io",
        "@libs//:catch2",
    ],
)
