load("//tools/rules:cuda.bzl", "NEEDS_CUDA")

cc_test(
    name = "simulated_test",
    size = "large",
    srcs = [
        "attention_test.cc",
        "cases.h",
        "cublaslt_test.cc",
        "huge_tensors_test.cc",
        "kernels_test.cc",
        "streams_test.cc",
        "threads_test.cc",
    ],
    copts = ["-Wno-unknown-pragmas"],
    tags = NEEDS_CUDA,
    deps = [
        "//cuda:simulated",
        "//trainer/selftest",
        "@libs//:catch2",
    ],
)

# Links the real libraries, and passes with a GPU or without.
cc_test(
    name = "libraries_test",
    srcs = ["libraries_test.cc"],
    tags = NEEDS_CUDA,
    deps = [
        "//cuda",
        "//cuda:shared_library",
        "@libs//:catch2",
    ],
)

cc_test(
    name = "absent_test",
    srcs = ["absent_test.cc"],
    deps = [
        "//cuda:absent",
        "@libs//:catch2",
    ],
)
