load("//tools/rules:unity.bzl", "unity_library")

genrule(
    name = "assets",
    srcs = [
        "charts.js",
        "page.css",
    ],
    outs = ["assets.cc"],
    cmd = """{
        echo 'namespace trainer::report {'
        echo 'extern const char kScript[] = R"asset('; cat $(location charts.js); echo ')asset";'
        echo 'extern const char kStyle[] = R"asset('; cat $(location page.css); echo ')asset";'
        echo '}'
    } >$@""",
)

unity_library(
    name = "report",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    separate_srcs = [":assets"],
    visibility = ["//trainer/cli:__pkg__"],
    deps = [
        "//core",
        "//core/io",
        "//core/json",
        "@libs//:fmt",
        "@libs//:json",
    ],
)
