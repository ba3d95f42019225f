cc_test(
    name = "chat_test",
    srcs = ["chat_test.cc"],
    deps = [
        "//trainer/chat",
        "//trainer/chat/jinja",
        "//trainer/tokenizer",
        "@libs//:catch2",
    ],
)
