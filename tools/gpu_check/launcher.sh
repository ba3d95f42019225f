#!/usr/bin/env bash
# A bundle's bin/trainer: runs the program with the bundle's libraries, and with CUDA's from this host.
set -euo pipefail
root=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/..

LD_LIBRARY_PATH=$(python3 "$root/tools/gpu_check/layout.py")
export LD_LIBRARY_PATH
exec "$root/libexec/trainer" "$@"
