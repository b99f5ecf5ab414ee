#!/bin/bash
# test.sh BUILD_FOLDER SUITE...: runs those suites on the build, then counts their tests.
# A suite is unit, system, peers, threads, bench, structure, install or vm.
# CTEST_FLAGS go to ctest.
# A skipped test says why, and under CI=true it fails the run.
set -euo pipefail

export PATH=$PATH:/usr/sbin:/sbin
status=0
summary=()

# record TITLE EXIT_STATUS PASSED FAILED SKIPPED
record() {
    local verdict=ok
    if (($2 != 0 || $3 == 0)) || [[ ${CI:-} == true && $5 != 0 ]]; then
        verdict=FAILED
        status=1
    fi
    summary+=("$(printf '%-24s %5d passed %4d failed %4d skipped   %s' "$1" "${@:3}" "$verdict")")
}

count() {
    grep -oE "$1" "$2" | wc -l || true
}

# run_unit_tests BUILD_FOLDER
run_unit_tests() {
    local log=$1/Testing/Temporary/LastTest.log failures=$1/Testing/Temporary/LastTestsFailed.log
    local result=0 flags
    read -ra flags <<<"${CTEST_FLAGS:-}"
    mkdir -p "$(dirname "$failures")"
    : >"$failures"
    (cd "$1" && ctest --parallel "$(nproc)" --timeout 600 --output-on-failure "${flags[@]}") ||
        result=$?
    # cmocka prints a skip's reason just before it, and repeats the names in its closing lines.
    local skips
    skips=$(awk '/^\[ RUN +\]/ { open = 1 } /^\[ +(OK|FAILED) +\]/ { open = 0 }
        open && /^\[ +SKIPPED \]/ { print $NF ": " last; open = 0 } { last = $0 }' "$log")
    [[ -z $skips ]] || printf 'Skipped:\n%s\n' "$skips"
    record "$1, unit" "$result" "$(count '^\[ +OK \]' "$log")" "$(count '^[0-9]+:' "$failures")" \
        "$(grep -c . <<<"$skips" || true)"
}

# run_pytest BUILD_FOLDER SUITE ARGUMENT...
run_pytest() {
    local report=$1/$2-tests.xml result=0
    : >"$report"
    SHEAF_BUILD=$(realpath "$1") /usr/bin/python3 -m pytest -q -rfEs --junitxml="$report" \
        "${@:3}" || result=$?
    local all failed skipped
    all=$(count '<testcase ' "$report")
    failed=$(count '<(failure|error) ' "$report")
    skipped=$(count '<skipped ' "$report")
    record "$1, $2" "$result" $((all - failed - skipped)) "$failed" "$skipped"
}

# System tests often wait, so more of them run at once than there are cores.
system=(tests/system --ignore tests/system/vm --ignore tests/system/install
    --numprocesses "$(($(nproc) * 2))")
for suite in "${@:2}"; do
    case $suite in
    unit) run_unit_tests "$1" ;;
    system) run_pytest "$1" system "${system[@]}" -m 'not peers' ;;
    peers) run_pytest "$1" peers "${system[@]}" -m peers ;;
    threads)
        SHEAF_TEST_THREADS=2 run_pytest "$1" threads "${system[@]}" -m 'threads and not peers'
        ;;
    bench | structure) run_pytest "$1" "$suite" "tests/$suite" ;;
    *) run_pytest "$1" "$suite" "tests/system/$suite" ;;
    esac
done
echo
printf '%s\n' "${summary[@]}"
exit "$status"
