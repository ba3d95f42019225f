cc_test(
    name = "parts_test",
    srcs = ["parts_test.cc"],
    deps = [
        "//trainer/checkpoint",
        "@libs//:catch2",
    ],
)

# Preloaded by the tests of whole runs.
cc_binary(
    name = "libfaults.so",
    testonly = True,
    srcs = ["faults.cc"],
    linkopts = ["-ldl"],
    linkshared = True,
)
