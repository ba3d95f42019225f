"""Unity builds: a library's sources are compiled as one translation unit.

Most of a small file's compile time goes to the headers and templates that its neighbours use too, so this
makes a cold build several times faster. In return, names in unnamed namespaces must be unique in a library.
"""

def _unity_source_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".cc")
    ctx.actions.write(output, "".join(['#include "{}"\n'.format(source.path) for source in ctx.files.srcs]))
    return [DefaultInfo(files = depset([output]))]

_unity_source = rule(implementation = _unity_source_impl, attrs = {"srcs": attr.label_list(allow_files = [".cc"])})

def _unity_flag_impl(_ctx):
    return []

unity_flag = rule(implementation = _unity_flag_impl, build_setting = config.bool(flag = True))

def unity_library(name, srcs, separate_srcs = [], copts = [], **kwargs):
    """A cc_library whose `srcs` are compiled together, unless --//tools/rules:unity=false is given.

    Args:
      name: the library.
      srcs: the .cc files that are compiled together.
      separate_srcs: files that are always compiled by themselves, and private headers.
      copts: for cc_library.
      **kwargs: for cc_library.
    """
    _unity_source(name = name + "_unity", srcs = srcs, tags = kwargs.get("tags"), testonly = kwargs.get("testonly"))
    native.cc_library(
        name = name,
        srcs = separate_srcs + select({"//tools/rules:separate": srcs, "//conditions:default": [name + "_unity"]}),
        # GCC takes an included source for a header, which must not use types of its unnamed namespace.
        copts = copts + ["-Wno-subobject-linkage"],
        textual_hdrs = srcs,
        **kwargs
    )
