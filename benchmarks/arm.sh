#!/usr/bin/env bash
# Check the kernels on an emulated Arm processor, and train for a few steps. It times nothing.
# It needs Debian 12 or later with qemu-user-static, and takes about a quarter of an hour.
# Usage: benchmarks/arm.sh FOLDER, where an arm64 Python is put and kept.
set -euo pipefail
mkdir -p "${1:?give a folder for the arm64 Python}"
folder=$(realpath "$1")
cd "$(dirname "$0")/.."

if [ ! -d "$folder/root" ]; then
    mkdir -p "$folder"/apt/{lists,archives}/partial
    touch "$folder/apt/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::Cache="$folder/apt"
        -o Dir::State="$folder/apt" -o Dir::State::status="$folder/apt/status")
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends python3 libstdc++6
    for package in "$folder"/apt/archives/*.deb; do dpkg --extract "$package" "$folder/root"; done
    [ -e "$folder/root/lib" ] || ln -s usr/lib "$folder/root/lib"
fi
arm=(qemu-aarch64-static -cpu neoverse-n1 -L "$folder/root" "$folder/root/usr/bin/python3")

if [ ! -d "$folder/site" ]; then
    version=$("${arm[@]}" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    python3 -m pip install --quiet --target "$folder/site" --python-version "$version" \
        --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 --only-binary :all: \
        . hypothesis pytest pytest-xdist
fi

export PYTHONPATH="$PWD:$PWD/kernels:$folder/site" NUMBA_CACHE_DIR="$folder/cache"
"${arm[@]}" -m minitrans gradcheck kernel
"${arm[@]}" -m pytest -n0 tests/kernels/test_sharing.py tests/training/test_step.py -k "not threads_do_not"
