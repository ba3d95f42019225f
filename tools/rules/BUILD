load(":cuda.bzl", "architectures_flag")

# Compute capabilities to compile for, such as --//tools/rules:cuda_archs=90. The newest also gets PTX.
architectures_flag(
    name = "cuda_archs",
    build_setting_default = "75,80,90",
    visibility = ["//visibility:public"],
)
