package(default_visibility = [
    "//comm:__subpackages__",
    "//optim:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "communicator",
    hdrs = ["communicator.h"],
    deps = ["//core"],
)

# Launch, rendezvous and the control channel.
cc_library(
    name = "comm",
    hdrs = [
        "job.h",
        "launcher.h",
        "resources.h",
    ],
    deps = ["//core"],
)
