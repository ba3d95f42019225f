# What tools/package runs on.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - patchelf=0.19
