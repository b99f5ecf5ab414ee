#!/bin/bash
# coverage.sh FOLDER: the lines of the core that its unit tests and the simulator run.
# Fails under 90%. FOLDER/report/index.html shows each line.
set -euo pipefail

CC=gcc scripts/build.sh "$1" -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS='-Og --coverage' \
    -DSHEAF_PROGRAMS=OFF -DSHEAF_INSTALL=OFF -DSHEAF_SEEDS=200
find "$1" -name '*.gcda' -delete
scripts/test.sh "$1" unit

mkdir -p "$1/report"
/usr/bin/gcovr -j "$(nproc)" --root . --filter 'src/(base|buf|wire|link|net|forward|sockbuf|tcp|udp|stack)/' \
    --fail-under-line 90 --print-summary --txt "$1/report/files.txt" \
    --html-details "$1/report/index.html" "$1/CMakeFiles/sheaf_objects.dir"
