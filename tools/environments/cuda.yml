# A CUDA toolkit for machines that have a GPU but no complete toolkit of their own.
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=13.0
  - cuda-cudart-dev
  - cuda-cudart-static
  - cuda-nvcc-tools
  - cuda-nvcc-impl
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - cudnn=9
  - libcublas-dev
  - nccl=2
