cc_test(
    name = "data_test",
    srcs = ["data_test.cc"],
    deps = [
        "//cpu",
        "//trainer/data",
        "@libs//:catch2",
    ],
)

cc_test(
    name = "training_test",
    srcs = [
        "engine_test.cc",
        "rig.cc",
        "rig.h",
        "thread_communicator.cc",
        "thread_communicator.h",
        "training_loop_test.cc",
    ],
    deps = [
        "//cpu",
        "//cpu:stream",
        "//trainer/engine",
        "//trainer/model",
        "//trainer/run",
        "@libs//:catch2",
        "@libs//:json",
    ],
)
