#!/bin/bash
# test.sh BUILD_FOLDER...: runs the unit and system tests of each build, then counts them.
# test.sh --unit BUILD_FOLDER [CTEST_OPTION]...: runs only the unit tests.
# test.sh --only TEST_FOLDER BUILD_FOLDER: runs one folder of tests that have their own make target.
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

# run_unit_tests BUILD_FOLDER [CTEST_OPTION]...
run_unit_tests() {
    local log=$1/Testing/Temporary/LastTest.log failures=$1/Testing/Temporary/LastTestsFailed.log
    local result=0
    mkdir -p "$(dirname "$failures")"
    : >"$failures"
    (cd "$1" && ctest --parallel "$(nproc)" --timeout 600 --output-on-failure "${@:2}") || result=$?
    # cmocka prints a skip's reason just before it, and repeats the names in its closing lines.
    local skips
    skips=$(awk '/^\[ RUN +\]/ { open = 1 } /^\[ +(OK|FAILED) +\]/ { open = 0 }
        open && /^\[ +SKIPPED \]/ { print $NF ": " last; open = 0 } { last = $0 }' "$log")
    [[ -z $skips ]] || printf 'Skipped:\n%s\n' "$skips"
    record "$1, unit" "$result" "$(count '^\[ +OK \]' "$log")" "$(count '^[0-9]+:' "$failures")" \
        "$(grep -c . <<<"$skips" || true)"
}

# run_pytest BUILD_FOLDER KIND ARGUMENT...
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

if [[ $1 == --only ]]; then
    run_pytest "$3" "$(basename "$2")" "$2"
elif [[ $1 == --unit ]]; then
    run_unit_tests "${@:2}"
else
    for folder in "$@"; do
        run_unit_tests "$folder"
        # They mostly wait, so more run at once than there are cores.
        run_pytest "$folder" system tests/system --ignore tests/system/vm \
            --ignore tests/system/install --numprocesses "$(($(nproc) + 1))"
    done
fi
echo
printf '%s\n' "${summary[@]}"
exit "$status"
