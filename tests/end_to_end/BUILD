load("//tools/rules:cuda.bzl", "NEEDS_CUDA")

# The whole program, with the CUDA simulator in place of the GPU libraries. The pytest files run it.
cc_binary(
    name = "simulated_trainer",
    testonly = True,
    tags = NEEDS_CUDA,
    deps = [
        "//comm/nccl:simulated",
        "//cuda:simulated",
        "//trainer:program",
    ],
)
