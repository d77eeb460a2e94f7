# What any installed bqtune must do. Source this with $version set, and call the checks in an empty
# folder, with that bqtune first on PATH.
set -Eeuo pipefail
trap 'echo "${BASH_SOURCE[0]}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
unset BQ_LIBRARY_DIR BQ_TABLE LD_LIBRARY_PATH PYTHONPATH
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

expect() {
    [[ $1 == $2 ]] || { printf 'got:\n%s\nexpected:\n%s\n' "$1" "$2" >&2 && return 1; }
}

enter_scratch() {
    scratch=$(realpath "$(mktemp -d)")
    trap 'rm -rf --one-file-system "$scratch"' EXIT
    cd "$scratch"
    export BQ_CACHE_DIR=$scratch/cache
}

# check_quick_start PREFIX [OPTION...]
check_quick_start() {
    expect "$(bqtune --version)" "bqtune $version"
    expect "$(bqtune --data-dir)" "$1/share/bqtune"
    expect "$(bqtune serve --help)" "usage: bqtune serve *"
    test -s "$1/share/bqtune/configs/tables/h100.json"
    test -s "$1/share/bqtune/configs/tables/h200.json"
    bqtune run quickstart "${@:2}" >/dev/null
    expect "$(bqtune query --db quickstart.db thresholds)" "*fp8_block*nvfp4*"
}

# These two follow the quick start, and run its table.
check_cmake() {
    cmake -S "$(bqtune --data-dir)/examples/dense" -B dense -DTABLE=quickstart_table.h -G Ninja
    cmake -S "$here/consumer" -B consumer -G Ninja
    cmake --build dense
    cmake --build consumer
    expect "$(dense/dense)" "*because table quickstart measured*right: *"
    expect "$(consumer/shared) $(consumer/static)" "$version $version"
} >/dev/null

check_pkg_config() {
    local path=-Wl,-rpath,$(pkg-config --variable=libdir bq)
    cc "$(bqtune --data-dir)/examples/dense/dense.c" -I. -o by_hand "$path" \
        -DBQ_TABLE_HEADER='"quickstart_table.h"' -DBQ_TABLE_SYMBOL=bq_table_quickstart \
        $(pkg-config --cflags --libs "bq = $version")
    expect "$(./by_hand)" "*because table quickstart measured*right: *"
    cc "$here/consumer/consumer.c" -DCHECKPOINTS -o shared "$path" \
        $(pkg-config --cflags --libs bq_checkpoint)
    cc "$here/consumer/consumer.c" -o static \
        $(pkg-config --static --cflags --libs bq | sed 's/-lbq/-l:libbq.a/')
    expect "$(./shared) $(./static)" "$version $version"
}
