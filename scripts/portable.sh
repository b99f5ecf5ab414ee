#!/bin/bash
# portable.sh musl|old-glibc FOLDER: builds Sheaf as another distribution would, and runs it.
#
#   musl        like Alpine
#   old-glibc   like Ubuntu 22.04 or a little older: GCC 11, CMake 3.22, glibc 2.34, the headers
#               of Linux 5.14 and libseccomp 2.4
set -euo pipefail

mkdir -p "$2"/borrowed/{include,lib}
folder=$(realpath "$2")
borrowed=$folder/borrowed
triplet=$(gcc -dumpmachine)

# Neither toolchain sees this machine's headers and libraries, except for those that are named.
borrow_headers() {
    ln -sf -t "$borrowed/include" "${@/#//usr/include/}"
}

borrow_libraries() {
    local name
    for name in "$@"; do
        ln -sf -t "$borrowed/lib" "/usr/lib/$triplet/lib$name".so*
    done
}

# build C_FLAGS LINKER_FLAGS [CMAKE_OPTION]... [-- TARGET...]: without optimisation, to be quick.
build() {
    scripts/build.sh "$folder" -DCMAKE_BUILD_TYPE=None -DSHEAF_STRICT=ON -DSHEAF_TESTS=OFF \
        -DCMAKE_C_FLAGS="-isystem '$borrowed/include' $1" \
        -DCMAKE_EXE_LINKER_FLAGS="-L'$borrowed/lib' -Wl,-rpath,'$borrowed/lib' $2" \
        -DCMAKE_FIND_ROOT_PATH="$borrowed" -DCMAKE_SYSTEM_PREFIX_PATH=/ \
        -DCMAKE_FIND_ROOT_PATH_MODE_{INCLUDE,LIBRARY}=ONLY "${@:3}"
}

with_musl() {
    borrow_headers linux asm-generic "$triplet/asm" seccomp.h seccomp-syscalls.h
    borrow_libraries seccomp
    musl-gcc -shared -fPIC -o "$borrowed/lib/libfortify.so" tests/portable/fortify.c
    # Some of musl's types for system calls are narrower than glibc's.
    CC=musl-gcc build "-Wno-error=conversion -Wno-sign-conversion" \
        "-Wl,--no-as-needed,--allow-shlib-undefined -lfortify" -- sheaf_product
    musl-gcc -static -Iinclude -o "$folder/consumer" tests/system/install/consumer.c \
        "$folder/libsheaf.a"
    (cd "$folder" && timeout 120 ./consumer)
    "$folder/sheaf" exec --link loop,addr=192.0.2.1/24 -- true 2>"$folder/exec.log" && exit 1
    grep "needs glibc" "$folder/exec.log"
}

with_old_glibc() {
    local tools=$folder/tools
    if ! command -v micromamba >/dev/null; then
        echo "The old toolchain comes from conda-forge; install micromamba to fetch it." >&2
        exit 1
    fi
    [[ -d $tools ]] || micromamba create --quiet --yes --prefix "$tools" -c conda-forge \
        cmake=3.22 sysroot_linux-64=2.34 kernel-headers_linux-64=5.14 libseccomp=2.4 >/dev/null
    borrow_headers cmocka.h pcap.h xen
    borrow_libraries cmocka
    ln -sf -t "$borrowed/include" "$tools"/include/seccomp*.h
    ln -sf -t "$borrowed/lib" "$tools"/lib/libseccomp.so*
    PATH=$tools/bin:$PATH CC=gcc-11 build "" -Wl,--allow-shlib-undefined -DSHEAF_TESTS=ON \
        -DCMAKE_SYSROOT="$tools/x86_64-conda-linux-gnu/sysroot" -- all sheaf bench_programs
}

borrow_headers jansson.h jansson_config.h libmnl pcap
borrow_libraries jansson mnl pcap
"with_${1//-/_}"
