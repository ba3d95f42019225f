# shellcheck shell=bash
# Sourced by the other tools: installs conda environments into a cache outside the checkout.

TRAINER_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TRAINER_CACHE=${TRAINER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/trainer}

install_environment() {
  local file=$1 prefix=$2
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --file "$file"
  elif command -v mamba >/dev/null; then
    mamba env create --yes --quiet --prefix "$prefix" --file "$file"
  elif command -v conda >/dev/null; then
    conda env create --quiet --prefix "$prefix" --file "$file"
  else
    echo "error: building needs micromamba, mamba or conda on PATH, and found none." >&2
    echo "micromamba is one file and needs no root: see mamba.readthedocs.io, \"Installation\"." >&2
    return 1
  fi
}

# environment NAME: prints the prefix of that environment, installing it first if need be.
# The prefix holds the hash of the file, so clones share it and an edit makes a new one.
environment() {
  local file=$TRAINER_ROOT/tools/environments/$1.yml prefix
  [[ $1 != build ]] || file=$TRAINER_ROOT/environment.yml
  prefix=$TRAINER_CACHE/envs/$1-$(sha256sum <"$file" | cut -c1-12)
  if [[ ! -e $prefix/.complete ]]; then
    mkdir -p "$TRAINER_CACHE/envs"
    (
      flock 9
      [[ ! -e $prefix/.complete ]] || exit 0
      echo "Installing the $1 environment into $prefix" >&2
      rm -rf "$prefix"
      install_environment "$file" "$prefix" >&2 9>&- && touch "$prefix/.complete"
    ) 9>"$TRAINER_CACHE/envs/.lock" || return 1
  fi
  echo "$prefix"
}

is_complete_toolkit() {
  local header
  [[ -x $1/bin/nvcc ]] || return 1
  for header in cuda_runtime.h cublasLt.h nvrtc.h cudnn.h nccl.h; do
    [[ -e $1/include/$header || -e $1/targets/x86_64-linux/include/$header ]] || return 1
  done
  "$1/bin/nvcc" --version | grep -q 'release 13\.'
}

# Prints the CUDA toolkit to build with, or nothing for a CPU-only build.
# TRAINER_CUDA is auto (the default), off, conda, or the folder of a toolkit.
cuda_toolkit() {
  local nvcc folder
  case ${TRAINER_CUDA:-auto} in
    off) ;;
    conda) environment cuda ;;
    auto)
      nvcc=$(command -v nvcc || true)
      for folder in "${CUDA_HOME:-}" "${nvcc%/bin/nvcc}" /usr/local/cuda; do
        if is_complete_toolkit "$folder"; then
          realpath "$folder"
          return
        fi
      done
      [[ ! -e /dev/nvidiactl ]] || environment cuda
      ;;
    *)
      if ! is_complete_toolkit "$TRAINER_CUDA"; then
        echo "error: TRAINER_CUDA=$TRAINER_CUDA is not a CUDA 13 toolkit with cuBLAS, cuDNN and NCCL;" \
          "use auto, off, conda or such a folder." >&2
        return 1
      fi
      realpath "$TRAINER_CUDA"
      ;;
  esac
}

# Prints the Bazel flag that compiles only for this machine's GPUs, or only for Hopper if it has none.
local_architectures_flag() {
  local found
  # CUDA 13 starts at compute capability 7.5.
  found=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    awk '/^[0-9]+\.[0-9]$/ && $1 >= 7.5 { print $1 * 10 }' | sort -nu | paste -sd,) || true
  echo "--//tools/rules:cuda_archs=${found:-90}"
}
