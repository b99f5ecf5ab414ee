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
    scripts/build.sh "$folder" -DCMAKE_BUILD_TYPE=None -DSHEAF_STRICT=ON \
        -DCMAKE_C_FLAGS="-isystem '$borrowed/include' $1" \
        -DCMAKE_EXE_LINKER_FLAGS="-L'$borrowed/lib' -Wl,-rpath,'$borrowed/lib' \
            -Wl,--allow-shlib-undefined $2" \
        -DCMAKE_FIND_ROOT_PATH="$borrowed" -DCMAKE_SYSTEM_PREFIX_PATH=/ \
        -DCMAKE_FIND_ROOT_PATH_MODE_{INCLUDE,LIBRARY}=ONLY "${@:3}"
}

# run_system_tests NAME...: those of their tests that need no other program. One more is left out
# for its capture, since Debian's libpcap does not load with musl.
run_system_tests() {
    local files=("${@/#/tests/system/test_}")
    SHEAF_BUILD=$folder /usr/bin/python3 -m pytest -q -m 'not peers' -k 'not lowest_lease' \
        "${files[@]/%/.py}"
}

with_musl() {
    borrow_headers linux asm-generic "$triplet/asm" seccomp.h seccomp-syscalls.h
    borrow_libraries seccomp
    musl-gcc -shared -fPIC -o "$borrowed/lib/libfortify.so" tests/portable/fortify.c
    # Some of musl's types for system calls are narrower than glibc's.
    CC=musl-gcc build "-Wno-error=conversion -Wno-sign-conversion" \
        "-Wl,--no-as-needed -lfortify" -DSHEAF_TESTS=OFF -- sheaf_product
    musl-gcc -static -Iinclude -o "$folder/consumer" tests/system/install/consumer.c \
        "$folder/libsheaf.a"
    (cd "$folder" && timeout 120 ./consumer)
    ("$folder/sheaf" exec --link loop,addr=192.0.2.1/24 -- true 2>&1 || true) | grep "needs glibc"
    # musl makes other system calls than glibc, which the gateway's seccomp filter must allow.
    run_system_tests perf_loop run_network gateway_links gateway_vhost gateway_queues
}

with_old_glibc() {
    local tools=$folder/tools
    if ! command -v micromamba >/dev/null; then
        echo "The old toolchain comes from conda-forge; install micromamba to fetch it." >&2
        exit 1
    fi
    [[ -d $tools ]] || micromamba create --quiet --yes --prefix "$tools" -c conda-forge \
        cmake=3.22 sysroot_linux-64=2.34 kernel-headers_linux-64=5.14 libseccomp=2.4 >/dev/null
    borrow_headers cmocka.h pcap.h
    borrow_libraries cmocka
    ln -sf -t "$borrowed/include" "$tools"/include/seccomp*.h
    ln -sf -t "$borrowed/lib" "$tools"/lib/libseccomp.so*
    PATH=$tools/bin:$PATH CC=gcc-11 build "" "" -DSHEAF_TESTS=ON \
        -DCMAKE_SYSROOT="$tools/x86_64-conda-linux-gnu/sysroot" -- all sheaf bench_programs
    run_system_tests run_network
}

borrow_headers jansson.h jansson_config.h libmnl pcap
borrow_libraries jansson mnl pcap xenevtchn xengnttab xenstore
ln -sf -t "$borrowed/include" /usr/include/xen*
"with_${1//-/_}"
