cc_test(
    name = "data_test",
    srcs = ["data_test.cc"],
    deps = [
        "//cpu",
        "//trainer/data",
        "@libs//:catch2",
    ],
)

cc_library(
    name = "rig",
    testonly = True,
    srcs = [
        "loop_rig.cc",
        "rig.cc",
        "thread_communicator.cc",
    ],
    hdrs = [
        "loop_rig.h",
        "rig.h",
        "thread_communicator.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//cpu",
        "//cpu:stream",
        "//trainer/engine",
        "//trainer/model",
        "//trainer/run",
        "@libs//:json",
    ],
)

cc_test(
    name = "training_test",
    srcs = [
        "engine_test.cc",
        "training_loop_test.cc",
    ],
    deps = [
        ":rig",
        "//cpu",
        "//trainer/engine",
        "//trainer/run",
        "@libs//:catch2",
    ],
)
