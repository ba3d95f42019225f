package(default_visibility = [
    "//comm:__subpackages__",
    "//optim:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "communicator",
    srcs = [
        "communicator.cc",
        "operands.cc",
    ],
    hdrs = [
        "communicator.h",
        "operands.h",
    ],
    deps = ["//core"],
)

cc_library(
    name = "library_settings",
    hdrs = ["library_settings.h"],
    visibility = ["//comm:__subpackages__"],
    deps = ["//core"],
)

# Sockets and the messages on them.
cc_library(
    name = "transport",
    srcs = [
        "agent_store.cc",
        "connection.cc",
        "socket.cc",
        "text.cc",
    ],
    hdrs = [
        "agent_store.h",
        "connection.h",
        "socket.h",
        "text.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//core",
        "@libs//:fmt",
    ],
)

# Launch, rendezvous and the control channel.
cc_library(
    name = "comm",
    srcs = [
        "control_channel.cc",
        "control_channel.h",
        "group.cc",
        "job.cc",
        "launcher.cc",
        "processors.cc",
        "rendezvous.cc",
        "rendezvous.h",
        "resources.cc",
        "self_launch.cc",
        "signal_queue.cc",
        "signal_queue.h",
        "slurm.cc",
        "slurm.h",
    ],
    hdrs = [
        "group.h",
        "job.h",
        "launcher.h",
        "processors.h",
        "resources.h",
    ],
    linkopts = ["-pthread"],
    deps = [
        ":transport",
        "//core",
        "@libs//:fmt",
    ],
)

cc_library(
    name = "chunked_reducer",
    srcs = ["chunked_reducer.cc"],
    hdrs = ["chunked_reducer.h"],
    deps = [":communicator"],
)
