cc_test(
    name = "speech_test",
    srcs = [
        "data_test.cc",
        "model_test.cc",
    ],
    deps = [
        "//trainer/selftest:reference",
        "//trainer/speech",
        "@libs//:catch2",
    ],
)
