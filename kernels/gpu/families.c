/* Derives every family of a GPU's engines, and gives those that CUDA and HIP share their names. */
#include "gpu/families.h"

#include <assert.h>
#include <stdio.h>

#include "gpu/affine/affine.h"
#include "gpu/chain/chain.h"

enum { MOST_FAMILIES = 48, MOST_LAYOUTS = 8, BACKENDS = 2, NAME_BYTES = 48 };

enum {
    RUNS_DENSE = BQ_RUNS_PLAIN | BQ_RUNS_DENSE_EPILOGUE,
    RUNS_SLOTS = BQ_RUNS_BATCHED | BQ_RUNS_GATHER | BQ_RUNS_MOE,
    RUNS_EXPERTS = RUNS_SLOTS | BQ_RUNS_GROUPED | BQ_RUNS_DENSE_EPILOGUE,
};

static const struct {
    const char *prefix;
    unsigned runs;
} derivations[] = {
    [BQ_DERIVE_DENSE] = { "", RUNS_DENSE },
    [BQ_DERIVE_EMULATED] = { "emulated_", RUNS_DENSE | BQ_RUNS_EMULATED },
    [BQ_DERIVE_EXPERTS] = { "experts_", RUNS_EXPERTS | BQ_RUNS_QUANTIZED },
    [BQ_DERIVE_DIRECT] = { "direct_", RUNS_SLOTS | BQ_RUNS_QUANTIZED },
    [BQ_DERIVE_DECODED] = { "experts_", RUNS_EXPERTS },
};

static const bq_axis quantizer_axis = BQ_GPU_QUANTIZER_AXIS;

extern const bq_family bq_gpu_embedding, bq_gpu_affine;

/* A family, and all that it points to. */
typedef struct entry {
    bq_recipe recipe;
    char name[NAME_BYTES], code[64], down_names[BQ_MAX_AXES][NAME_BYTES];
    const char *layouts[4];
    bq_axis axes[BQ_MAX_AXES];
    const bq_cost_model *costs[4];
} entry;

typedef struct roster {
    const bq_gpu_backend *backend;
    bq_layout records, row_records, affine_records;
    entry entries[MOST_FAMILIES];
    const bq_family *families[MOST_FAMILIES + 1];
    size_t count;
} roster;

/* The family's name lacks its back end, and with no layouts it reads records. */
static entry *enrol(roster *all, const char *prefix, bq_family family)
{
    assert(all->count < MOST_FAMILIES);
    entry *made = &all->entries[all->count];
    all->families[all->count++] = &made->recipe.family;
    family.backend = all->backend->driver->name;
    snprintf(made->name, sizeof made->name, "%s_%s%s", family.backend, prefix, family.name);
    snprintf(made->code, sizeof made->code, "%s%s", all->backend->code, family.code);
    made->layouts[0] = all->backend->records;
    family.name = made->name;
    family.code = made->code;
    family.layouts = family.layouts ? family.layouts : made->layouts;
    made->recipe.family = family;
    return made;
}

static void add_layout(entry *made, const char *name)
{
    const char **place = made->layouts;
    while (*place)
        place++;
    *place = name;
}

static void add_axes(entry *made, bq_axes axes, bool down)
{
    size_t *count = &made->recipe.family.axis_count;
    assert(*count + axes.count <= BQ_MAX_AXES);
    for (size_t i = 0; i < axes.count; i++) {
        bq_axis *axis = &made->axes[(*count)++];
        *axis = axes.items[i];
        if (down) {
            snprintf(made->down_names[i], NAME_BYTES, "down_%s", axis->name);
            axis->name = made->down_names[i];
        }
    }
}

static entry *derive(roster *all, const bq_engine *const *engines, bq_derivation derivation,
                     bq_routed_axes axes)
{
    const bq_engine *engine = *engines;
    bool codes = engine->takes & 1U << BQ_X_CODES, dense = derivation < BQ_DERIVE_EXPERTS;
    char code[64];
    snprintf(code, sizeof code, BQ_CODE_gpu_chain "%s", engine->code);
    bq_family family = bq_chain_hooks;
    family.name = derivation == BQ_DERIVE_DECODED ? "dequant" : engine->name;
    family.code = code;
    family.strategy = derivation == BQ_DERIVE_DECODED ? BQ_STRATEGY_DEQUANT : engine->strategy;
    family.formats = engine->formats;
    family.fields = engine->widens || !codes ? bq_any_activation_format_or_fusion : bq_any_fusion;
    family.runs = derivations[derivation].runs | (codes ? BQ_RUNS_QUANTIZED_ONLY : 0);
    family.last_resort = !engine->declines && derivation < BQ_DERIVE_DIRECT;
    family.declines = family.last_resort ? NULL : family.declines;
    family.propose = !dense ? bq_propose_pairs : engine->propose ? bq_propose_dense : NULL;
    family.propose = engine->experts_only ? bq_propose_groups : family.propose;
    family.defaults = dense ? engine->defaults : axes.defaults;
    family.needs_table = engine->needs_table;
    family.order = engine->order && derivation != BQ_DERIVE_DECODED ? bq_chain_order : NULL;
    family.library = engine->library;
    family.carried_over = engine->carried_over;

    entry *made = enrol(all, derivations[derivation].prefix, family);
    made->layouts[0] = engine->layout ? engine->layout->name : made->layouts[0];
    if (engine->reads_row_records && derivation != BQ_DERIVE_DECODED)
        add_layout(made, all->backend->row_records);
    if (engine->formats & BQ_AFFINE_4_8_FORMATS && !engine->layout)
        add_layout(made, all->backend->affine_records);
    made->costs[0] = &bq_step_costs;
    made->costs[1] = &bq_quantizer_costs;
    made->costs[2] = engine->costs;
    made->recipe.family.costs = made->costs;
    made->recipe.family.axes = made->axes;
    add_axes(made, axes.shared, false);
    if (codes || derivation == BQ_DERIVE_EMULATED)
        add_axes(made, (bq_axes){ &quantizer_axis, 1 }, false);
    made->recipe = (bq_recipe){ made->recipe.family, derivation, engines,
                                made->recipe.family.axis_count, axes.each.count };
    add_axes(made, axes.each, false);
    add_axes(made, axes.each, true);
    return made;
}

static void derive_all(roster *all, const bq_engine *const *engines)
{
    const bq_engine *engine = *engines;
    bq_routed_axes dense = { .shared = engine->axes };
    if (engine->experts_only) {
        derive(all, engines, BQ_DERIVE_EXPERTS, engine->experts);
        return;
    }
    derive(all, engines, BQ_DERIVE_DENSE, dense);
    if (engine->direct.shared.count)
        derive(all, engines, BQ_DERIVE_DIRECT, engine->direct);
    if (engine->experts.shared.count)
        derive(all, engines, BQ_DERIVE_EXPERTS, engine->experts);
    if (engine->takes & 1U << BQ_X_VALUES && engine->strategy != BQ_STRATEGY_RESIDENT)
        derive(all, engines, BQ_DERIVE_EMULATED, dense);
}

/* Which engine serves it depends on the device, so its code is that of them all. */
static void derive_decoded(roster *all)
{
    const bq_engine *const *engines = all->backend->engines;
    assert(*engines);
    uint64_t digest = BQ_HASH_START;
    for (size_t i = 0; i < all->count; i++)
        digest = bq_hash(digest, all->entries[i].code, sizeof all->entries[i].code);
    while (engines[1] && !(*engines)->reads_decoded)
        engines++;
    entry *made = derive(all, engines, BQ_DERIVE_DECODED, all->backend->decoded);
    snprintf(made->code, sizeof made->code, "%016" PRIx64, digest);
}

static bq_layout named(bq_layout layout, const char *name, const bq_gpu_backend *backend)
{
    layout.name = name;
    layout.backend = backend->driver->name;
    return layout;
}

void bq_gpu_register(const bq_gpu_backend *backend, bq_status (*add)(const bq_plugin *plugin))
{
    static roster rosters[BACKENDS];
    roster *all = &rosters[rosters->backend != NULL];
    all->backend = backend;
    for (const bq_engine *const *engine = backend->engines; *engine; engine++)
        derive_all(all, engine);
    derive_decoded(all);
    entry *embedding = enrol(all, "", bq_gpu_embedding);
    add_layout(embedding, backend->row_records);
    add_layout(embedding, backend->affine_records);
    enrol(all, "", bq_gpu_affine);
    for (const bq_family *const *family = backend->families; *family; family++)
        enrol(all, "", **family);

    all->records = named(bq_gpu_records_or_copy, backend->records, backend);
    all->affine_records = named(bq_gpu_affine_records(), backend->affine_records, backend);
    all->row_records = named(bq_gpu_row_records, backend->row_records, backend);
    all->row_records.preferred = backend->prefers_row_records;
    const bq_layout *layouts[MOST_LAYOUTS + 3] = { &all->records };
    size_t count = 1;
    for (; backend->layouts[count - 1] && count < MOST_LAYOUTS; count++)
        layouts[count] = backend->layouts[count - 1];
    if (backend->row_records)
        layouts[count++] = &all->row_records;
    layouts[count] = &all->affine_records;
    add(&(bq_plugin){ BQ_PLUGIN_VERSION, all->families, layouts,
                      (const bq_driver *const[]){ backend->driver, NULL } });
}
