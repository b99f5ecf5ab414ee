# The front door. CMake does the building; scripts/need.sh installs what a target lacks.
#
#   make                 the command, the libraries and the man pages, in build/
#   make run             a stream over a ring link, beside kernel loopback
#   make install         into PREFIX (/usr/local), below DESTDIR; LIBDIR is relative to PREFIX
#   make package         build/sheaf_VERSION_ARCH.deb
#   make test            unit, simulator and system tests
#   make test-peers      system tests against other programs: iperf3, Podman, Redis, DPDK and more
#   make test-asan       both of those, under ASan and UBSan
#   make test-tsan       the tests of worker threads, under ThreadSanitizer
#   make test-vm         tests with Linux guests under QEMU and Xen, both emulated
#   make test-install    the package and FetchContent, as their users meet them
#   make test-portable   builds like Alpine's and Ubuntu 22.04's; the core's tests on AArch64
#   make test-structure  the layers, what the core may use, and the ABI
#   make abi-baseline    renews abi/ from this tree
#   make coverage        the core's line coverage, which must reach 90%
#   make bench           the benchmarks, into docs/benchmarks.md; BENCH_FLAGS go to `python3 -m bench`
#   make lint            formatters and linters
#   make fuzz            each fuzzer for FUZZ_SECONDS, from FUZZ_SEED (0 for a random one)
#   make clean           removes all that was built

PREFIX ?= /usr/local
BENCH_FLAGS ?= --write
FUZZ_SECONDS ?= 60
FUZZ_SEED ?= 0

.PHONY: all run install package test test-peers test-asan test-tsan test-vm test-install \
	test-portable test-structure debug-library abi-baseline coverage bench lint fuzzers fuzz clean
.NOTPARALLEL:

all:
	@scripts/need.sh build
	@scripts/build.sh build -DSHEAF_TESTS=OFF -DCMAKE_INSTALL_PREFIX="$(PREFIX)" \
		$(if $(LIBDIR),-DCMAKE_INSTALL_LIBDIR:PATH="$(LIBDIR)",-UCMAKE_INSTALL_LIBDIR) -- sheaf_product

run:
	@scripts/need.sh build run
	@scripts/build.sh build -DSHEAF_TESTS=OFF -- sheaf
	@bench/demo.sh build

install: all
	@DESTDIR="$(DESTDIR)" cmake --install build

package:
	@scripts/need.sh build package
	@rm -rf build/package
	@umask 022 && $(MAKE) -s install PREFIX=/usr LIBDIR= DESTDIR=build/package/debian/sheaf
	@scripts/package.sh build

test:
	@scripts/need.sh build test
	@scripts/build.sh build -DSHEAF_TESTS=ON
	@scripts/test.sh build unit system

test-peers:
	@scripts/need.sh build test peers
	@scripts/build.sh build -DSHEAF_TESTS=ON
	@scripts/test.sh build peers bench

test-asan:
	@scripts/need.sh build test peers
	@scripts/build.sh build-asan -DSHEAF_TESTS=ON -DSHEAF_SANITIZE=ON -- all bench_programs
	@scripts/test.sh build-asan unit system peers

test-tsan:
	@scripts/need.sh build test
	@scripts/build.sh build-tsan -DSHEAF_TESTS=ON -DSHEAF_TSAN=ON -DCMAKE_BUILD_TYPE=Debug \
		-- sheaf test_workers_threads
	@CTEST_FLAGS='-R test_workers_threads' scripts/test.sh build-tsan unit threads

test-vm:
	@scripts/need.sh build test vm
	@scripts/build.sh build -DSHEAF_TESTS=ON
	@scripts/test.sh build vm

test-install: package
	@scripts/need.sh run install
	@scripts/test.sh build install

test-portable:
	@scripts/need.sh build test portable
	@scripts/portable.sh musl build-musl
	@scripts/portable.sh old-glibc build-old-glibc
	@scripts/aarch64.sh build-aarch64

# Unoptimised, so that its objects show all that the sources ask for.
debug-library:
	@scripts/need.sh build structure
	@scripts/build.sh build-debug -DCMAKE_BUILD_TYPE=Debug -DSHEAF_PROGRAMS=ON -DSHEAF_TESTS=OFF \
		-- libsheaf_shared sheaf_gateway

test-structure: debug-library
	@/usr/bin/python3 scripts/layers.py
	@/usr/bin/python3 scripts/core_symbols.py build-debug/CMakeFiles/sheaf_objects.dir/src
	@/usr/bin/python3 scripts/gateway_symbols.py build-debug/src/CMakeFiles/sheaf_gateway.dir
	@/usr/bin/python3 scripts/abi.py check build-debug/libsheaf.so include abi
	@scripts/test.sh build-debug structure

abi-baseline: debug-library
	@/usr/bin/python3 scripts/abi.py renew build-debug/libsheaf.so include abi

coverage:
	@scripts/need.sh build coverage
	@scripts/coverage.sh build-coverage

bench:
	@scripts/need.sh build run bench
	@scripts/build.sh build -DSHEAF_TESTS=OFF -- all bench_programs
	@/usr/bin/python3 -m bench --build build $(BENCH_FLAGS)

lint:
	@scripts/need.sh build lint
	@scripts/lint.sh

fuzzers:
	@scripts/need.sh build fuzz
	@CC=clang scripts/build.sh build-fuzz -DSHEAF_FUZZ=ON -- fuzzers

fuzz: fuzzers
	@scripts/fuzz.sh build-fuzz $(FUZZ_SECONDS) $(FUZZ_SEED)

clean:
	rm -rf build build-*/ .mypy_cache .pytest_cache
