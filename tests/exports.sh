#!/bin/bash
# exports.sh LIBRARY HEADER...: the shared library exports exactly what the headers declare.
set -euo pipefail

exported=$(nm -D --defined-only --without-symbol-versions "$1" | awk '$2 != "A" { print $3 }')
declared=$(grep -hE '^[a-z]' "${@:2}" | grep -v '^typedef' | grep -oE 'sheaf_[a-z0-9_]+\(' | tr -d '(')
diff <(sort <<<"$declared") <(sort <<<"$exported")
