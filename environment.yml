# The compiler, Bazel and the C++ libraries. tools/bazel installs this on first use.
channels: [conda-forge, nodefaults]
dependencies:
  - bazel=7.7.1
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - catch2=3.16
  - cli11=2.7
  - eigen=3.4
  - fmt=12.2
  - libboost-devel=1.91
  - libcurl=8
  - libhwy=1.4
  - libparquet=24
  - libsndfile=1.2
  - libutf8proc=2.11
  - nlohmann_json=3.12
  - onednn=3.13=omp*
  - pcre2=10.47
  - ucc=1.8
  - xxhash=0.8
  - yaml-cpp=0.8
  - zlib=1.3
  - zstd=1.5
