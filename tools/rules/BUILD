load(":cuda.bzl", "architectures_flag")
load(":precompiled.bzl", "precompiled_header")
load(":unity.bzl", "unity_flag")

# Compute capabilities to compile for, such as --//tools/rules:cuda_archs=90. The newest also gets PTX.
architectures_flag(
    name = "cuda_archs",
    build_setting_default = "75,80,90",
    visibility = ["//visibility:public"],
)

# With --//tools/rules:unity=false every source is compiled by itself, as clang-tidy and editors need.
unity_flag(
    name = "unity",
    build_setting_default = True,
)

config_setting(
    name = "separate",
    flag_values = {":unity": "false"},
    visibility = ["//visibility:public"],
)

# Every unity build starts with these. Sources still include what they use, since they must compile alone too.
precompiled_header(
    name = "common_headers",
    includes = [
        "algorithm",
        "array",
        "chrono",
        "cmath",
        "filesystem",
        "fmt/format.h",
        "fmt/ranges.h",
        "fstream",
        "functional",
        "future",
        "map",
        "memory",
        "nlohmann/json.hpp",
        "optional",
        "ranges",
        "set",
        "span",
        "sstream",
        "string",
        "thread",
        "unordered_map",
        "variant",
        "vector",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "@libs//:fmt",
        "@libs//:json",
    ],
)
