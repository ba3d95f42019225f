# Parses and writes JSON, over nlohmann/json.
cc_library(
    name = "json",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@libs//:fmt",
        "@libs//:json",
    ],
)
