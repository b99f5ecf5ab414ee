#!/bin/bash
# fuzz.sh BUILD_FOLDER SECONDS SEED: runs each fuzzer from its seed inputs and its earlier finds,
# one on each core. Corpora, logs and failing inputs stay in BUILD_FOLDER/fuzz/.
set -euo pipefail

# run_fuzzer WORK_FOLDER SECONDS SEED NAME
run_fuzzer() {
    local work=$1 name=$4
    local log=$work/$name.log inputs=("$work/corpus/$name")
    mkdir -p "${inputs[0]}"
    [[ ! -d fuzz/seeds/$name ]] || inputs+=("fuzz/seeds/$name")
    if "$work/fuzz_$name" -max_total_time="$2" -seed="$3" -timeout=20 \
        -artifact_prefix="$work/$name-" "${inputs[@]}" >"$log" 2>&1; then
        echo "fuzz_$name: $(grep '^Done ' "$log")"
    else
        tail -n 60 "$log"
        echo "fuzz_$name FAILED; replay it with: $work/fuzz_$name $work/$name-*" >&2
        return 1
    fi
}
export -f run_fuzzer

basename -s .c fuzz/*.c | xargs -P "$(nproc)" -n 1 bash -c 'run_fuzzer "$@"' - "$1/fuzz" "$2" "$3"
