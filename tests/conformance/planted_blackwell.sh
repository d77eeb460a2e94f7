#!/usr/bin/env bash
# planted_blackwell.sh SUITE, on an emulated sm_100: each fault in our kernel must fail the suite.
set -euo pipefail
kernels=$(dirname "$0")/../../kernels/cuda/sm100/tcgen05
export EMULATED_LATE=1

# The last takes more of tensor memory than the block's share of shared memory.
while IFS='|' read -r file right wrong example sign; do
    rm -rf "${EMULATOR_MODULES:?}"/* && mkdir "$EMULATOR_MODULES/tcgen05"
    text=$(<"$kernels/$file")
    [[ $text == *"$right"* ]] || { echo "$file lacks $right" && exit 1; }
    echo "${text//"$right"/"$wrong"}" >"$EMULATOR_MODULES/tcgen05/$file"
    said=$("$1" --small --only "weight-only tiles: dense $example" cuda:0 cuda_tcgen05 2>&1) && said=
    [[ $said == *"$sign"* ]] || { echo "without $right, expected \"$sign\" in: $said" && exit 1; }
done <<'END'
block.cuh|await_stores();||nvfp4|tcgen05.wait::st
dense.cu|await_columns(multiplied(buffer.slot), buffer.parity ^ 1);||nvfp4|FAIL
block.cuh|commit<IN_PAIRS>(empty(at.slot));|barrier_arrive(empty(at.slot));|nvfp4|wrong
block.cuh|commit<IN_PAIRS>(summed(set.slot));||nvfp4|deadlock
ptx.cuh|"n"(COLUMNS)|"n"(512)|mxfp4 bf16 none|waits for 512 columns
END
