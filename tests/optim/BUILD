load("//tools/rules:cuda.bzl", "NEEDS_CUDA")

exports_files(
    [
        "on_cpu.cc",
        "on_simulator.cc",
        "tested_device.h",
    ],
    visibility = ["//tests:__subpackages__"],
)

cc_library(
    name = "cases",
    testonly = True,
    srcs = ["optimizer_test.cc"],
    hdrs = ["tested_device.h"],
    data = ["steps.json"],
    deps = [
        "//cpu",
        "//optim",
        "//trainer/config",
        "@libs//:catch2",
        "@libs//:json",
    ],
    alwayslink = True,
)

cc_test(
    name = "cpu_test",
    srcs = ["on_cpu.cc"],
    deps = [":cases"],
)

cc_test(
    name = "simulated_test",
    srcs = ["on_simulator.cc"],
    tags = NEEDS_CUDA,
    deps = [
        ":cases",
        "//cuda:simulated",
    ],
)
