cc_test(
    name = "actions_test",
    srcs = ["actions_test.cc"],
    deps = [
        "//trainer/engine",
        "//trainer/model",
        "@libs//:catch2",
    ],
)

cc_test(
    name = "engine_test",
    srcs = [
        "blocks_test.cc",
        "engine_test.cc",
    ],
    deps = [
        "//tests/support:rig",
        "@libs//:catch2",
    ],
)
