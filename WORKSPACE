workspace(name = "trainer")

load("//tools/rules:repositories.bzl", "cuda_toolkit", "libraries")

libraries(name = "libs")

cuda_toolkit(name = "cuda_toolkit")

# Bazel would download these three, which a C++ build never uses; the stubs keep it offline.
local_repository(
    name = "rules_cc",
    path = "tools/rules/stubs/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "tools/rules/stubs/rules_python",
)

local_repository(
    name = "bazel_skylib",
    path = "tools/rules/stubs/bazel_skylib",
)
