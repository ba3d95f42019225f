# The cudnn-frontend headers, which NVIDIA publishes only inside this wheel.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - pip:
      - nvidia-cudnn-frontend==1.23.0
