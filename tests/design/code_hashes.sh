#!/usr/bin/env bash
# code_hashes.sh ROOT BUILD: a family's code changes with all that is compiled for it.
set -euo pipefail
objects=$2/kernels/CMakeFiles/bq_objects.dir
tree=$(mktemp -d)
trap 'rm -r "$tree"' EXIT
cp -r "$1"/kernels/{format,cpu,gpu,cuda,hip} "$tree"
install -D "$1"/kernels/ops/epilogue.h "$tree"/ops/epilogue.h

# digests [HOST OPTION]
digests() {
    cmake -DROOT="$tree" -DFILES="$(find "$tree"/*/ -type f | sort | paste -sd ';')" \
        -DHOST_OPTIONS="${1:-}" -DOUTPUT="$tree/digests" -P "$script"
    cat "$tree/digests"
}
script=$1/cmake/code_hashes.cmake
before=$(digests)

# expect changes|keeps FOLDER DIGESTS
expect() {
    local seen=changes
    [[ $3 != *"$(grep "BQ_CODE_${2//\//_} " <<<"$before")"* ]] || seen=keeps
    [[ $seen == "$1" ]] || { echo "$2 $seen its code after $edit" >&2 && exit 1; }
}

while read -r edit changed kept; do
    echo >>"$tree/$edit"
    after=$(digests)
    expect changes "$changed" "$after"
    expect keeps "$kept" "$after"
    before=$after
done <<'END'
ops/epilogue.h cpu/layer gpu/plain
gpu/records/scales.cuh cuda/sm90/fp8 cpu/inline
gpu/tiles/epilogue.cuh hip/matrix cpu/inline
gpu/experts/sort.cu gpu/chain gpu/affine
cuda/target/numbers.cuh cuda/target hip/matrix
cuda/driver/compiler.c cuda/driver gpu/plain
cuda/sm90/fp8/ring.cuh cuda/sm90/fp8 cuda/sm90/wgmma
cuda/tma/schedule.cuh cuda/sm90/fp8 cuda/sm80/mma
hip/target/numbers.cuh hip/target gpu/plain
END
edit=-march=native
expect changes cpu/inline "$(digests $edit)"
expect keeps cuda/sm90/wgmma "$(digests $edit)"

# The linker's view: whatever an object takes from another folder's, its digest covers.
cd "$objects"
find format cpu gpu cuda hip -name '*.o' ! -name backend.c.o ! -path gpu/families.c.o -exec nm -gAP {} + 2>/dev/null | awk -v digests="$before" '
    { folder = $1; sub("/[^/]*$", "", folder) }
    $3 == "U" { wanted[folder, $2] = 1; next }
    { owner[$2] = folder }
    END {
        for (pair in wanted) {
            split(pair, part, SUBSEP)
            name = part[1]; gsub("/", "_", name)
            covering = "BQ_CODE_" name " [^\n]*[ ;]" owner[part[2]] "[ ;]"
            if (owner[part[2]] != "" && ++links && digests !~ covering)
                missed = missed part[1] " misses " owner[part[2]] ", for " part[2] "\n"
        }
        printf "%s", missed
        exit missed != "" || !links
    }' >&2
