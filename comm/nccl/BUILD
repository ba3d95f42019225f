package(default_visibility = [
    "//tests:__subpackages__",
    "//trainer:__subpackages__",
])

# The entry point alone; a binary picks its implementation at link time.
cc_library(
    name = "api",
    hdrs = ["backend.h"],
    deps = [
        "//comm",
        "//comm:communicator",
    ],
)
