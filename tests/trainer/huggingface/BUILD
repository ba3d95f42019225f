cc_test(
    name = "families_test",
    srcs = ["families_test.cc"],
    deps = [
        "//trainer/checkpoint",
        "//trainer/huggingface",
        "//trainer/model",
        "@libs//:catch2",
    ],
)
