load("//tools/rules:cuda.bzl", "NEEDS_CUDA")

cc_library(
    name = "cases",
    testonly = True,
    srcs = ["schedule_test.cc"],
    hdrs = ["//tests/optim:tested_device.h"],
    data = glob(["*.json"]),
    deps = [
        "//cpu",
        "//optim",
        "//tests/support:rig",
        "//trainer/config",
        "//trainer/setup",
        "@libs//:catch2",
        "@libs//:json",
    ],
    alwayslink = True,
)

cc_test(
    name = "schedule_test",
    srcs = ["//tests/optim:on_cpu.cc"],
    deps = [":cases"],
)

cc_test(
    name = "simulated_test",
    srcs = ["//tests/optim:on_simulator.cc"],
    tags = NEEDS_CUDA,
    deps = [
        ":cases",
        "//cuda:simulated",
    ],
)
