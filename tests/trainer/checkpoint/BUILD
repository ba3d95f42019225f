cc_test(
    name = "parts_test",
    srcs = ["parts_test.cc"],
    deps = [
        "//trainer/checkpoint",
        "@libs//:catch2",
    ],
)
