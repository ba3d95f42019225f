"""Repositories that expose the conda environment and the CUDA toolkit that tools/bazel chose."""

# Target name: (entries of the environment's include folder, libraries to link).
_LIBRARIES = {
    "arrow": (["arrow", "parquet"], ["parquet", "arrow"]),
    "arrow_abi": (["arrow/c/abi.h"], []),
    "boost_context": (["boost"], ["boost_context"]),
    "catch2": (["catch2"], ["Catch2Main", "Catch2"]),
    "cli11": (["CLI"], []),
    "curl": (["curl", "openssl"], []),  # Loaded at run time.
    "eigen": (["eigen3"], []),
    "fmt": (["fmt"], ["fmt"]),
    "highway": (["hwy"], ["hwy"]),
    "json": (["nlohmann"], []),
    "onednn": (["oneapi"], ["dnnl"]),
    "pcre2": (["pcre2.h"], ["pcre2-8"]),
    "sndfile": (["sndfile.h"], ["sndfile"]),
    "ucc": (["ucc"], []),  # Loaded at run time.
    "utf8proc": (["utf8proc.h"], ["utf8proc"]),
    "xxhash": (["xxhash.h"], ["xxhash"]),
    "yaml_cpp": (["yaml-cpp"], ["yaml-cpp"]),
    "zlib": (["zconf.h", "zlib.h"], ["z"]),
    "zstd": (["zstd.h", "zstd_errors.h"], ["zstd"]),
}

_LIBRARY = """
cc_library(
    name = "{name}",
    hdrs = glob(["{root}/**"]),
    includes = {includes},
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)
"""

def _link_options(folder, names):
    return ["-L" + folder, "-Wl,-rpath," + folder] + ["-l" + name for name in names]

def _libraries_impl(ctx):
    prefix = ctx.getenv("TRAINER_BUILD_ENV")
    if not prefix:
        fail("run Bazel through tools/bazel, which installs the compiler and libraries")
    build = ""
    for name, (headers, links) in _LIBRARIES.items():
        root = "include/" + name
        for header in headers:
            ctx.symlink("{}/include/{}".format(prefix, header), "{}/{}".format(root, header))
        linkopts = _link_options(prefix + "/lib", links)
        build += _LIBRARY.format(name = name, root = root, includes = [root], linkopts = linkopts)
    ctx.file("BUILD", build)

libraries = repository_rule(implementation = _libraries_impl)

# The runtime is linked statically, as nvcc does by default, and the search path serves the libraries that are
# loaded at run time. `headers` links nothing, so that the simulator can stand in.
_CUDART = """
cc_library(name = "cudart", linkopts = {linkopts}, visibility = ["//visibility:public"])
"""

def _cuda_toolkit_impl(ctx):
    home = ctx.getenv("TRAINER_CUDA_HOME", "")
    ctx.file("defs.bzl", "CUDA_HOME = {}\n".format(repr(home)))
    folders = []
    includes = []
    if home:
        # A conda toolkit keeps CUDA under targets/, and cuDNN and NCCL beside everything else.
        target = ctx.path(home + "/targets/x86_64-linux")
        base = target if target.exists else ctx.path(home)
        for entry in base.get_child("include").readdir():
            ctx.symlink(entry, "include/" + entry.basename)
        for entry in ctx.path(home + "/include").readdir():
            wanted = entry.basename.startswith("cudnn") or entry.basename.startswith("nccl")
            if wanted and not ctx.path("include/" + entry.basename).exists:
                ctx.symlink(entry, "include/" + entry.basename)
        ctx.symlink(ctx.getenv("TRAINER_CUDNN_FRONTEND"), "frontend")
        includes = ["include", "include/cccl"]
        folders = [home + "/" + name for name in ["lib64", "lib"] if ctx.path(home + "/" + name).exists]
    build = _LIBRARY.format(name = "headers", root = "include", includes = includes, linkopts = [])
    build += _LIBRARY.format(name = "cudnn_frontend", root = "frontend", includes = ["frontend"], linkopts = [])
    search = [option for folder in folders for option in _link_options(folder, [])]
    build += _CUDART.format(linkopts = search + ["-l:libcudart_static.a", "-ldl", "-lrt", "-pthread"])
    ctx.file("BUILD", build)

cuda_toolkit = repository_rule(implementation = _cuda_toolkit_impl)
