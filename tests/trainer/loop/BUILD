cc_test(
    name = "training_loop_test",
    srcs = [
        "training_loop_test.cc",
    ],
    deps = [
        "//tests/support:rig",
        "@libs//:catch2",
    ],
)
