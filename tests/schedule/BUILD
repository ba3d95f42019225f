cc_test(
    name = "schedule_test",
    srcs = ["schedule_test.cc"],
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
