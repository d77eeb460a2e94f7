#!/usr/bin/env bash
# imports.sh ROOT: lists the lines that go against the direction of imports, and fails if any does.
set -euo pipefail
cd "$1"

# The tuner's folders, from the top down.
tuner_layers=(
    "main.c daemon"                             # the programs
    "commands"                                  # a file for each: its options, and what it prints
    "bench compare convert replay report slurm" # the work behind one command
    "run"                                       # tuning
    "config worker"                             # what to tune, and the process that times it
    "export model"                              # dispatch tables, and a neural network's problems
    "problem store"                             # libbq's problems and the database, for the tuner
    "base"                                      # memory, text, files, processes and options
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
forbid "search db tuner examples kernels/include" "$include(kernels$private)/" \
    "libbq is reached through its public headers"
forbid "$libbq" "$include(checkpoint/|bq_checkpoint\.h|pcre2\.h)" \
    "libbq does not import libbq_checkpoint"
forbid "kernels/format" "$include(cpu|cuda|hip)/" "the formats know no back end"
forbid "kernels search db" "$include(yaml\.h|hwloc|microhttpd\.h|curl/)" \
    "YAML, hwloc and HTTP are the tuner's"
forbid "kernels search tuner" "${include}sqlite3\.h|\"(SELECT .* FROM|INSERT INTO|DELETE FROM) " \
    "SQL stays in db"

# A folder of the tuner includes only itself and the layers below its own, so no circle can form.
declare -A depth
for i in "${!tuner_layers[@]}"; do
    for folder in ${tuner_layers[i]}; do depth[$folder]=$i; done
done
for path in $(find tuner -mindepth 1 -maxdepth 1 \( -type d -o -name '*.[ch]' \)); do
    own=${path#tuner/} barred=
    [[ -v depth[$own] ]] || { echo "$path has no place in tuner_layers" >&2 && status=1 && continue; }
    for folder in "${!depth[@]}"; do
        [[ $folder == "$own" ]] || ((${depth[$folder]} > ${depth[$own]})) || barred+="|$folder"
    done
    forbid "$path" "${include}tuner/(${barred#|})\b" "$path includes only the layers below its own"
done
exit $status
