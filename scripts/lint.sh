#!/bin/bash
# Runs every formatter and linter. Reports all that fail, not just the first.
set -euo pipefail

failed=()

check() {
    echo "== $1"
    "${@:2}" || failed+=("$1")
}

# The fuzzers' configuration is the one that describes every C file. clang-tidy also reports
# Clang's own warnings.
tidy() {
    CC=clang cmake -S . -B build-lint -G Ninja -DSHEAF_FUZZ=ON >/dev/null &&
        printf '%s\n' "${c_files[@]}" | grep '\.c$' |
        xargs -P "$(nproc)" -n 4 clang-tidy --quiet --extra-arg=-fno-caret-diagnostics \
            --extra-arg="-I$PWD/include" -p build-lint
}

mapfile -t c_files < <(find bench examples fuzz include src tests -name '*.[ch]' | sort)
mapfile -t shell_files < <(find .ci/run bench packaging scripts tests -name '*.*sh' -o -path .ci/run)
python_folders=(bench lab scripts tests)

check clang-format clang-format --dry-run --Werror "${c_files[@]}"
check shellcheck shellcheck "${shell_files[@]}"
check shfmt shfmt --indent 4 --diff "${shell_files[@]}"
check black /usr/bin/black --quiet --check --diff "${python_folders[@]}"
check flake8 /usr/bin/flake8 "${python_folders[@]}"
check mypy /usr/bin/mypy --strict bench lab scripts
check clang-tidy tidy

if ((${#failed[@]})); then
    printf 'FAILED: %s\n' "${failed[@]}" >&2
    exit 1
fi
echo "All checks passed."
