"""Unity builds: a library's sources are compiled as one translation unit.

Most of a small file's compile time goes to the headers and templates that its neighbours use too, so this
makes a cold build several times faster. In return, names in unnamed namespaces must be unique in a library.
"""

_PRECOMPILED = "//tools/rules:common_headers"

def _unity_source_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ctx.attr.extension)
    lines = ['#include "{}"'.format(file.path) for file in ctx.files.srcs]
    if ctx.attr.highway:
        # Highway includes the unit again for each instruction set, and each source names itself for that.
        name_the_unit = ["#undef HWY_TARGET_INCLUDE", '#define HWY_TARGET_INCLUDE "{}"'.format(output.path)]
        lines = name_the_unit + ["#include <hwy/foreach_target.h>"] + lines + name_the_unit
    ctx.actions.write(output, "\n".join(lines) + "\n")
    return [DefaultInfo(files = depset([output]))]

unity_source = rule(
    implementation = _unity_source_impl,
    attrs = {
        "extension": attr.string(default = ".cc"),
        "highway": attr.bool(),
        "srcs": attr.label_list(allow_files = True),
    },
)

def _unity_flag_impl(_ctx):
    return []

unity_flag = rule(implementation = _unity_flag_impl, build_setting = config.bool(flag = True))

def unless_separate(together, separate):
    return select({"//tools/rules:separate": separate, "//conditions:default": together})

def unity_library(name, srcs, highway_srcs = [], separate_srcs = [], copts = [], deps = [], **kwargs):
    """A cc_library whose `srcs` are compiled together, unless --//tools/rules:unity=false is given.

    Args:
      name: the library.
      srcs: the .cc files that are compiled together, after the precompiled headers.
      highway_srcs: those that Highway compiles for each instruction set, which make a second unit.
      separate_srcs: files that are always compiled by themselves, and private headers.
      copts: for cc_library.
      deps: for cc_library.
      **kwargs: for cc_library.
    """
    common = {"tags": kwargs.get("tags"), "testonly": kwargs.get("testonly")}
    units = [name + "_unity"]
    unity_source(name = units[0], srcs = [_PRECOMPILED] + srcs, **common)
    if highway_srcs:
        units.append(name + "_highway_unity")
        unity_source(name = units[1], srcs = highway_srcs, highway = True, **common)
    native.cc_library(
        name = name,
        srcs = separate_srcs + unless_separate(units, srcs + highway_srcs),
        # GCC takes an included source for a header, which must not use types of its unnamed namespace.
        copts = copts + ["-Wno-subobject-linkage"],
        textual_hdrs = srcs + highway_srcs,
        deps = deps + unless_separate([_PRECOMPILED], []),
        **kwargs
    )
