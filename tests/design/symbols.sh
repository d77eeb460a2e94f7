#!/usr/bin/env bash
# symbols.sh PROGRAM LIBRARY...: the program defines no function that a library exports. Its own
# would silently take the library's place, even in the library's own calls.
set -euo pipefail
functions() {
    nm --defined-only "$@" | awk '$2 == "T" && sub(/@.*|$/, "", $3) && $3 ~ /^bq_/ { print $3 }' | sort -u
}
own=$(functions "$1") exported=$(functions -D "${@:2}")
[[ -n $own && -n $exported ]]
twice=$(comm -12 <(echo "$own") <(echo "$exported"))
[[ -z $twice ]] || { echo "defined twice: $twice"; exit 1; }
