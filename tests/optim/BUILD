cc_test(
    name = "optim_test",
    srcs = ["optim_test.cc"],
    data = glob(["*.json"]),
    deps = [
        "//cpu",
        "//optim",
        "//trainer/config",
        "//trainer/run",
        "@libs//:catch2",
        "@libs//:json",
    ],
)
