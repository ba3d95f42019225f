load("//tools/rules:cuda.bzl", "NEEDS_CUDA")

package(default_testonly = True)

# The main() of the programs that the tests start as ranks.
cc_library(
    name = "probe",
    srcs = ["probe.cc"],
    hdrs = ["probe.h"],
    deps = [
        "//comm/job",
        "@libs//:fmt",
    ],
)

cc_library(
    name = "collective_scenarios",
    srcs = [
        "collective_scenarios.cc",
        "group_scenarios.cc",
    ],
    hdrs = ["collective_scenarios.h"],
    deps = [
        ":probe",
        "//comm/collectives",
    ],
)

cc_binary(
    name = "job_probe",
    srcs = ["job_probe.cc"],
    deps = [":probe"],
)

cc_binary(
    name = "ucc_probe",
    srcs = ["ucc_probe.cc"],
    deps = [
        ":collective_scenarios",
        "//comm/ucc",
        "//cpu",
    ],
)

cc_binary(
    name = "nccl_probe",
    srcs = ["nccl_probe.cc"],
    tags = NEEDS_CUDA,
    deps = [
        ":collective_scenarios",
        "//comm/collectives",
        "//comm/nccl:simulated",
        "//cuda:simulated",
    ],
)

cc_library(
    name = "process",
    srcs = ["process.cc"],
    hdrs = ["process.h"],
    deps = [
        "//comm/net",
        "//core",
        "@libs//:fmt",
    ],
)

cc_test(
    name = "start_up_test",
    srcs = [
        "absent_nccl_test.cc",
        "launcher_test.cc",
        "resources_test.cc",
    ],
    deps = [
        "//comm/job",
        "//comm/launch",
        "//comm/nccl:absent",
        "@libs//:catch2",
    ],
)

cc_test(
    name = "job_test",
    srcs = [
        "job_test.cc",
        "rendezvous_test.cc",
    ],
    data = [":job_probe"],
    deps = [
        ":process",
        "//comm/job",
        "//comm/net",
        "@libs//:catch2",
    ],
)

cc_test(
    name = "failure_test",
    srcs = ["failure_test.cc"],
    data = [":job_probe"],
    deps = [
        ":process",
        "//comm/health",
        "@libs//:catch2",
    ],
)

cc_library(
    name = "collective_checks",
    srcs = ["collective_checks.cc"],
    hdrs = ["collective_checks.h"],
    deps = [
        ":process",
        "@libs//:catch2",
    ],
)

cc_test(
    name = "ucc_test",
    srcs = ["ucc_test.cc"],
    data = [":ucc_probe"],
    deps = [":collective_checks"],
)

cc_test(
    name = "nccl_test",
    srcs = ["nccl_test.cc"],
    data = [":nccl_probe"],
    tags = NEEDS_CUDA,
    deps = [":collective_checks"],
)
