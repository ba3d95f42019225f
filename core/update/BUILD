cc_library(
    name = "update",
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = ["//core:interfaces"],
)
