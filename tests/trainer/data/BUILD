cc_test(
    name = "parsers_test",
    srcs = [
        "dice.h",
        "parsers_test.cc",
    ],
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
    name = "containers_test",
    srcs = [
        "containers_test.cc",
        "dice.h",
    ],
    data = ["//trainer:libtrainer_arrow.so"],
    env = {"LD_LIBRARY_PATH": "trainer"},
    deps = [
        "//core/json",
        "//trainer/data",
        "//trainer/data/containers",
        "//trainer/data/records",
        "@libs//:catch2",
        "@libs//:fmt",
    ],
)

cc_test(
    name = "data_test",
    srcs = [
        "data_test.cc",
        "unpadded_test.cc",
    ],
    deps = [
        "//core",
        "//cpu",
        "//trainer/data",
        "@libs//:catch2",
    ],
)
