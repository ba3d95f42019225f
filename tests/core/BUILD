cc_test(
    name = "core_test",
    srcs = [
        "dtype_test.cc",
        "file_test.cc",
        "memory_test.cc",
        "random_test.cc",
    ],
    deps = [
        "//core",
        "@libs//:catch2",
    ],
)

cc_test(
    name = "profile_test",
    srcs = [
        "profile_test.cc",
    ],
    deps = [
        "//core",
        "//core/profile",
        "//core/update",
        "@libs//:catch2",
    ],
)

cc_test(
    name = "utf8_test",
    srcs = ["utf8_test.cc"],
    deps = [
        "//core:utf8",
        "@libs//:catch2",
    ],
)
