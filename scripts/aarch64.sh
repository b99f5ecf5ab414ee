#!/bin/bash
# aarch64.sh FOLDER: builds the core's tests and the simulator for AArch64, and runs them under QEMU.
set -euo pipefail

mkdir -p "$1"
folder=$(realpath "$1")
root=$folder/root

# Unpacks Debian's packages, with all that they need. apt works from lists of its own, so the
# machine keeps its architectures.
unpack() {
    local state=$folder/apt package
    rm -rf "$state"
    mkdir -p "$state"/{lists,archives}/partial
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o "Dir::State::Lists=$state/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$state"
        -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
    # One unreachable source need not stop the download, which reports what really is missing.
    "${apt[@]}" update || true
    "${apt[@]}" install -y --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do
        dpkg -x "$package" "$state/root"
    done
    mv "$state/root" "$root"
    rm -rf "$state"
}

[[ -d $root ]] || unpack libcmocka-dev libpcap0.8-dev

emulator=(qemu-aarch64 -cpu cortex-a72 -L "$root")
scripts/build.sh "$folder" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_SYSROOT="$root" \
    -DCMAKE_CROSSCOMPILING_EMULATOR="$(IFS=';' && echo "${emulator[*]}")" \
    -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-O1 -DSHEAF_PROGRAMS=OFF -DSHEAF_INSTALL=OFF \
    -DSHEAF_SEEDS=100
# Three programs use the real ring link, whose doorbells need preadv2. QEMU 7.2 does not pass it on.
CTEST_FLAGS='--exclude-regex ^test_stack_(switch_ring|ring|ring_clients)$' scripts/test.sh "$folder" unit
