"""The one Skylib macro that Bazel's own tools load."""

def bzl_library(**_kwargs):
    pass
