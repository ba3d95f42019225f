package(default_visibility = [
    "//comm:__subpackages__",
    "//optim:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "pulse",
    srcs = ["pulse.cc"],
    hdrs = ["pulse.h"],
    deps = [
        "//core",
        "@libs//:fmt",
    ],
)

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
    deps = [
        ":pulse",
        "//core",
    ],
)

cc_library(
    name = "library_settings",
    hdrs = [
        "blocked_signals.h",
        "library_settings.h",
    ],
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
        "job_ending.cc",
        "launcher.cc",
        "monitor.cc",
        "monitor.h",
        "node_link.cc",
        "node_link.h",
        "phase_board.cc",
        "phase_board.h",
        "processors.cc",
        "rendezvous.cc",
        "rendezvous.h",
        "resources.cc",
        "self_launch.cc",
        "signal_queue.cc",
        "signal_queue.h",
        "slurm.cc",
        "slurm.h",
        "stall.cc",
        "workers.cc",
        "workers.h",
    ],
    hdrs = [
        "group.h",
        "job.h",
        "launcher.h",
        "processors.h",
        "resources.h",
        "stall.h",
    ],
    linkopts = ["-pthread"],
    deps = [
        ":pulse",
        ":transport",
        "//core",
        "@libs//:fmt",
    ],
)

cc_library(
    name = "lanes",
    srcs = [
        "chunked_reducer.cc",
        "lane.cc",
        "warm_up.cc",
    ],
    hdrs = [
        "chunked_reducer.h",
        "lane.h",
        "mesh.h",
        "warm_up.h",
    ],
    deps = [
        ":communicator",
        "//core/profile",
    ],
)
