load("//tools/rules:cuda.bzl", "NEEDS_CUDA")

cc_test(
    name = "watch_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//core/profile",
        "//core/update",
        "//trainer/report",
        "//trainer/run",
        "@libs//:catch2",
        "@libs//:json",
    ],
)

# Stands in for Nsight Systems in tests/end_to_end/test_watching.py.
cc_binary(
    name = "libnvtx_recorder.so",
    testonly = True,
    srcs = ["nvtx_recorder.cc"],
    linkshared = True,
    tags = NEEDS_CUDA,
    deps = ["@cuda_toolkit//:headers"],
)
