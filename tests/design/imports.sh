#!/usr/bin/env bash
# imports.sh ROOT: lists the lines that go against the direction of imports, and fails if any does.
set -euo pipefail
cd "$1"

# The tuner's folders, from the top down.
tuner_layers=(
    "main.c daemon"                             # the programs
    "commands"                                  # a file for each: its options, and what it prints
    "bench compare convert replay slurm"        # the work behind one command
    "report run"                                # the report's page, and tuning
    "deploy"                                    # a model's totals, in each of its formats
    "config fit worker"                         # what to tune, the cost models' fit, and timing
    "export model"                              # dispatch tables, and a neural network's problems
    "problem store"                             # libbq's problems and the database, for the tuner
    "base"                                      # memory, text, files, processes and options
)

# libbq's, likewise. Headers from include/ and private/ serve them all.
libbq_layers=(
    "torch"              # PyTorch's operators, as a library of its own
    "runtime checkpoint" # binding, tables and calls; and, as a library of its own, reading models
    "cuda hip cpu"       # the back ends
    "gpu"                # what CUDA and HIP share
    "ops"                # problems, calls and their reference
    "format"             # numbers and canonical tensors
    "base"               # arithmetic, hashing, errors and threads
    "include private"
)

include='^\s*#\s*include\s*["<]'
private=$(find kernels -mindepth 1 -maxdepth 1 -type d -printf '|%f')
libbq=$(find kernels -mindepth 1 -maxdepth 1 -type d ! -name checkpoint ! -name include)
status=0

# forbid FOLDERS PATTERN REASON
forbid() {
    local lines
    lines=$(grep -rHnE --include='*.'{c,h,cu,cuh} "$2" $1) || (($? == 1))
    [[ -z $lines ]] || { printf '%s:\n%s\n' "$3" "$lines" >&2 && status=1; }
}

forbid "kernels search db tuner examples" "$include(/|.*\.\./|tests/|benchmarks/)" \
    "an include names a file of the product, by its path from the top"
forbid "kernels search db" "${include}tuner/" "nothing imports the tuner"
forbid "kernels search" "${include}db/" "only the tuner imports db"
forbid "kernels db" "${include}search/" "only the tuner imports search"
forbid "search db" "$include(kernels/|bq[._])" "only the tuner imports libbq"
forbid "search db tuner examples" "$include(kernels$private)/" \
    "libbq is reached through include/ and private/"
forbid "examples kernels/include" "${include}bq_(plans|rows|inputs)\.h" "users have no private/"
forbid "$libbq" "$include(checkpoint/|bq_checkpoint\.h|pcre2\.h)" \
    "libbq does not import libbq_checkpoint"
forbid "kernels search db" "$include(yaml\.h|hwloc|microhttpd\.h|curl/)" \
    "YAML, hwloc and HTTP are the tuner's"
forbid "kernels search tuner" "${include}sqlite3\.h|\"(SELECT .* FROM|INSERT INTO|DELETE FROM) " \
    "SQL stays in db"

# check_layers TOP PREFIX LAYER...: a folder includes only itself and the layers below its own, so no
# circle can form. Includes name those folders with PREFIX.
check_layers() {
    local top=$1 prefix=$2 layers=("${@:3}") i folder path own barred
    local -A depth
    for i in "${!layers[@]}"; do
        for folder in ${layers[i]}; do depth[$folder]=$i; done
    done
    for path in $(find "$top" -mindepth 1 -maxdepth 1 \( -type d -o -name '*.[ch]' \)); do
        own=${path#*/} barred=
        [[ -v depth[$own] ]] || { echo "$path has no place in the layers" >&2 && status=1 && continue; }
        for folder in "${!depth[@]}"; do
            [[ $folder == "$own" ]] || ((${depth[$folder]} > ${depth[$own]})) || barred+="|$folder"
        done
        forbid "$path" "$include$prefix(${barred#|})(/|\.c)" "$path includes only the layers below its own"
    done
}
check_layers tuner tuner/ "${tuner_layers[@]}"
check_layers kernels "" "${libbq_layers[@]}"

twice=$(grep -rhoE --include='*.[ch]' '\bstruct bq_\w+ \{' kernels search db tuner | sort | uniq -d) || true
[[ -z $twice ]] || { printf 'one name has one meaning:\n%s\n' "$twice" >&2 && status=1; }
exit $status
