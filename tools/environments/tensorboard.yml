# The real TensorBoard, with which the tests read event files back. Its protobuf does not go with PyTorch's.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - setuptools<81  # TensorBoard imports pkg_resources.
  - tensorboard=2.20
