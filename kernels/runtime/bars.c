/* The plans that one binding must not launch, whether a table or the cost model names them. */
#include <stdlib.h>

#include "runtime/runtime.h"

/* A family has thousands of plans, and a fault tends to lie in all of them. */
enum { FAULTS_THAT_BAR_A_FAMILY = 3 };

bq_status bq_bars_add(bq_bars *bars, const bq_bar *bar)
{
    bq_bar *grown = reallocarray(bars->items, bars->count + 1, sizeof *grown);
    if (!grown)
        return bq_no_memory();
    grown[bars->count++] = *bar;
    bars->items = grown;
    bars->hash = bq_hash(bars->hash + 1 + bar->faulty, &bar->plan, sizeof bar->plan);
    return BQ_OK;
}

const char *bq_barred(const bq_bars *bars, const bq_plan *plan, bq_source source)
{
    bool measured = source == BQ_SOURCE_TABLE;
    size_t faults = 0;
    for (size_t i = 0; i < bars->count; i++) {
        const bq_bar *bar = &bars->items[i];
        if (bar->plan.family != plan->family || (measured && bar->elsewhere))
            continue;
        faults += !measured && bar->faulty;
        if (faults == FAULTS_THAT_BAR_A_FAMILY || bq_plan_equal(&bar->plan, plan))
            return bar->reason;
    }
    return NULL;
}
