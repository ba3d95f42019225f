cc_test(
    name = "display_test",
    srcs = [
        "display_test.cc",
    ],
    deps = [
        "//trainer/metrics",
        "//trainer/setup",
        "@libs//:catch2",
        "@libs//:json",
    ],
)
