cc_test(
    name = "actions_test",
    srcs = ["actions_test.cc"],
    deps = [
        "//trainer/engine",
        "@libs//:catch2",
    ],
)
