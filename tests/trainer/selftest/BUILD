cc_test(
    name = "selftest_test",
    srcs = [
        "gradients_test.cc",
        "selftest_test.cc",
    ],
    deps = [
        "//trainer/selftest",
        "//trainer/selftest:reference",
        "@libs//:catch2",
    ],
)
