cc_test(
    name = "names_test",
    srcs = ["names_test.cc"],
    deps = [
        "//core",
        "//trainer/data",
        "//trainer/hub",
        "@libs//:catch2",
    ],
)
