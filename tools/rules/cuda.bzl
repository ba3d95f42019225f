"""Compiles CUDA sources with nvcc, and marks the targets that need a toolkit."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@cuda_toolkit//:defs.bzl", "CUDA_HOME")
load(":unity.bzl", "unity_source", "unless_separate")

HAS_CUDA = CUDA_HOME != ""

# For `tags`: without a toolkit, `//...` leaves the target out.
NEEDS_CUDA = [] if HAS_CUDA else ["manual"]

# A register spill is an error on these. On other GPUs it would only cost the user a binary.
_TUNED_ARCHITECTURES = ["75", "80", "90"]

# Of nvcc's intermediate files, it keeps one architecture's PTX for the tests to read.
_COMPILE = """set -e
ptx=$1 && shift && kept=$ptx.kept
mkdir -p "$kept" && trap 'rm -r "$kept"' EXIT
"$@" --keep --keep-dir "$kept"
for file in "$kept"/*.ptx; do mv "$file" "$ptx"; done
"""

_ArchitecturesInfo = provider("GPU architectures to compile for.", fields = ["values"])

def _architectures_flag_impl(ctx):
    numbers = {}
    for entry in ctx.build_setting_value.split(","):
        name = entry.strip().removeprefix("sm_").replace(".", "")
        digits = name.rstrip("af")  # These suffixes add the instructions of one GPU, or of one family.
        if not digits.isdigit() or int(digits) < 75:
            fail("cuda_archs takes compute capabilities from 75 up, such as 80,90, not '{}'".format(entry))
        numbers[name] = int(digits)

    # The newest comes last and gets the PTX, so that a newer GPU runs the best code that was built.
    return [_ArchitecturesInfo(values = sorted(numbers, key = numbers.get))]

architectures_flag = rule(implementation = _architectures_flag_impl, build_setting = config.string(flag = True))

def _nvcc_objects_impl(ctx):
    context = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps]).compilation_context
    architectures = ctx.attr._architectures[_ArchitecturesInfo].values
    flags = ["-gencode=arch=compute_{0},code=sm_{0}".format(arch) for arch in architectures] + [
        "-gencode=arch=compute_{0},code=compute_{0}".format(architectures[-1]),
        "-ccbin=" + find_cpp_toolchain(ctx).compiler_executable,
        "-std=c++20",
        "-O1",  # This is for the host code, which only launches kernels.
        "-lineinfo",
        "-I.",
        "--expt-relaxed-constexpr",
        "-Werror=all-warnings",
        "-Xcompiler=-fPIC,-Wall,-Wextra,-Wno-missing-field-initializers,-Wno-subobject-linkage",
    ]
    flags += ctx.attr.flags
    if all([arch in _TUNED_ARCHITECTURES for arch in architectures]):
        flags.append("-Xptxas=--warn-on-spills")
    for folder in context.system_includes.to_list():
        flags += ["-isystem", folder]
    objects = []
    listings = []
    for source in ctx.files.srcs:
        output = ctx.actions.declare_file("{}/{}.pic.o".format(ctx.label.name, source.basename))
        ptx = ctx.actions.declare_file("{}/{}.ptx".format(ctx.label.name, source.basename))
        ctx.actions.run_shell(
            command = _COMPILE,
            arguments = [ptx.path, CUDA_HOME + "/bin/nvcc"] + flags + ["-c", source.path, "-o", output.path],
            inputs = depset([source] + ctx.files.textual_hdrs, transitive = [context.headers]),
            outputs = [output, ptx],
            use_default_shell_env = True,
            mnemonic = "Nvcc",
            progress_message = "Compiling {} with nvcc".format(source.short_path),
        )
        objects.append(output)
        listings.append(ptx)
    return [DefaultInfo(files = depset(objects)), OutputGroupInfo(ptx = depset(listings))]

# Yields one object per source, for the `srcs` of a cc_library. Warnings are errors.
nvcc_objects = rule(
    implementation = _nvcc_objects_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "flags": attr.string_list(),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "textual_hdrs": attr.label_list(allow_files = [".cu"]),
        "_architectures": attr.label(default = "//tools/rules:cuda_archs"),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    toolchains = use_cpp_toolchain(),
)

def cuda_kernels(name, simulated, units, deps, flags = []):
    """Two libraries of the same kernels: one through nvcc, and one as host C++ for the simulator.

    `<name>_ptx` is the first one's PTX.

    Args:
      name: the first library.
      simulated: the second.
      units: the .cu files, by the name of the unity build that they join.
      deps: their headers.
      flags: for nvcc.
    """
    files = [file for unit in units.values() for file in unit]
    for unit, members in units.items():
        unity_source(name = unit + "_unity", srcs = members, extension = ".cu", tags = NEEDS_CUDA)
    srcs = unless_separate([unit + "_unity" for unit in units], files)
    nvcc_objects(
        name = name + "_objects",
        srcs = srcs,
        flags = flags,
        tags = NEEDS_CUDA,
        textual_hdrs = unless_separate(files, []),
        deps = deps,
    )
    native.filegroup(name = name + "_ptx", srcs = [name + "_objects"], output_group = "ptx", tags = NEEDS_CUDA)
    native.cc_library(name = name, srcs = [name + "_objects"], linkstatic = True, tags = NEEDS_CUDA, alwayslink = True)
    native.cc_library(
        name = simulated,
        testonly = True,
        srcs = srcs,
        copts = ["-xc++", "-include tests/cuda_sim/intrinsics.h", "-O1", "-fno-strict-aliasing", "-Wno-unknown-pragmas", "-Wno-subobject-linkage"],
        tags = NEEDS_CUDA,
        textual_hdrs = files,
        deps = deps + ["//tests/cuda_sim:threads"],
        alwayslink = True,
    )
