#!/bin/bash
# build.sh FOLDER [CMAKE_OPTION]... [-- TARGET...]: configures and builds; all targets by default.
# Under CI=true, warnings are errors.
set -euo pipefail

folder=$1
shift
options=()
while (($#)) && [[ $1 != -- ]]; do
    options+=("$1")
    shift
done
(($# == 0)) || shift

[[ ${CI:-} != true ]] || options+=(-DSHEAF_STRICT=ON)
# A folder that was configured by hand keeps its generator.
[[ -f $folder/CMakeCache.txt ]] || options+=(-G Ninja)
cmake -S . -B "$folder" "${options[@]}" >/dev/null
cmake --build "$folder" --parallel "$(nproc)" --target "${@:-all}"
