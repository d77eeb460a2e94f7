#!/usr/bin/env bash
# imports.sh passes an empty tree, and names each line that is planted in it.
set -euo pipefail
check=$(dirname "$(realpath "$0")")/imports.sh
tree=$(mktemp -d)
trap 'rm -r "$tree"' EXIT
mkdir -p "$tree"/{kernels/{include,format,ops,gpu,hip,runtime,checkpoint},search,db,tuner/{base,run,slurm,config,worker},examples}
"$check" "$tree"

while read -r file line; do
    echo "$line" >"$tree/$file"
    if said=$("$check" "$tree" 2>&1) || [[ $said != *"$file:1:$line"* ]]; then
        echo "not noticed in $file: $line" >&2
        exit 1
    fi
    rm "$tree/$file"
done <<'END'
db/a.c #include "../search/search.h"
tuner/run/a.c #include "tests/support/support.h"
kernels/runtime/a.c #include "tuner/base/cli.h"
search/a.h #include "db/db.h"
db/a.c #  include <search/stats.h>
search/a.c #include "bq_base.h"
tuner/run/a.c #include "runtime/runtime.h"
kernels/runtime/a.cuh #include "bq_checkpoint.h"
kernels/format/a.c #include "cpu/cpu.h"
kernels/ops/a.c #include "runtime/runtime.h"
kernels/gpu/a.c #include "cuda/driver/driver.h"
kernels/hip/a.c #include "cuda/rows/rows.h"
examples/a.c #include <bq_plans.h>
kernels/checkpoint/a.c #include <yaml.h>
tuner/run/a.c #include <sqlite3.h>
tuner/run/a.c query("SELECT n FROM best");
tuner/base/a.c #include "tuner/run/session.h"
tuner/run/a.c #include "tuner/slurm/campaign.h"
tuner/slurm/a.h #include "tuner/commands/commands.h"
tuner/config/a.c #include "tuner/worker/worker.h"
tuner/worker/a.c #include "tuner/config/config.h"
tuner/main.c #include "tuner/daemon/daemon.h"
END

echo '#include "tuner/base/text.h"' | tee "$tree"/tuner/{base,run}/a.c >/dev/null
"$check" "$tree"
echo 'struct bq_pool {' | tee "$tree"/{db,search}/a.c >/dev/null
[[ $("$check" "$tree" 2>&1 || echo refused) == *"struct bq_pool"*refused ]]
rm "$tree/db/a.c"
mkdir "$tree/tuner/unplaced"
[[ $("$check" "$tree" 2>&1 || echo refused) == "tuner/unplaced has no place"*refused ]]
