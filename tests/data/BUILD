cc_test(
    name = "parsers_test",
    srcs = ["parsers_test.cc"],
    deps = [
        "//trainer/data",
        "//trainer/tokenizer",
        "@libs//:catch2",
        "@libs//:fmt",
        "@libs//:utf8proc",
        "@libs//:zstd",
    ],
)
