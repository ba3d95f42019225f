cc_test(
    name = "parsers_test",
    srcs = ["parsers_test.cc"],
    deps = [
        "//trainer/chat",
        "//trainer/data",
        "//trainer/tokenizer",
        "@libs//:catch2",
        "@libs//:fmt",
        "@libs//:utf8proc",
        "@libs//:zstd",
    ],
)

cc_test(
    name = "data_test",
    srcs = [
        "data_test.cc",
    ],
    deps = [
        "//core",
        "//cpu",
        "//trainer/data",
        "@libs//:catch2",
    ],
)
