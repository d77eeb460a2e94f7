/*
 * Matrices that are stored as [k, n]: GPT-2's Conv1D layers, and the stacked experts of gpt-oss,
 * Llama 4 and others. Other models give the same names to [n, k] matrices, so shapes decide.
 */
#include "checkpoint.h"

static bq_module *with_ending(const bq_checkpoint *checkpoint, const bq_module *module,
                              const char *old, const char *new)
{
    char name[2 * BQ_MAX_NAME_BYTES];
    if (!bq_ends_with(module->name, old))
        return NULL;
    snprintf(name, sizeof name, "%.*s%s", (int)(strlen(module->name) - strlen(old)), module->name,
             new);
    return (bq_module *)bq_checkpoint_find_module(checkpoint, name);
}

/* As [n, k], the first of a pair is [2 I, H] and the second is [H, I]. */
static void mark_experts(const bq_checkpoint *checkpoint, bq_module *up)
{
    static const char *const pairs[][2] = { { ".gate_up_proj", ".down_proj" }, { ".fc1", ".fc2" } };
    for (size_t i = 0; up->stacked && i < BQ_COUNT(pairs); i++) {
        bq_module *down = with_ending(checkpoint, up, pairs[i][0], pairs[i][1]);
        if (down && up->n == down->k && up->k == 2 * down->n)
            up->transposed = down->transposed = true;
    }
}

/* c_fc widens, so as [n, k] it has more rows than columns. */
static bool has_conv1d(const bq_checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->module_count; i++) {
        const bq_module *module = &checkpoint->modules[i]->module;
        if (bq_ends_with(module->name, ".c_fc"))
            return module->n < module->k;
    }
    return false;
}

void bq_mark_transposed(bq_checkpoint *checkpoint)
{
    static const char *const conv1d_names[] = { ".c_attn", ".q_attn", ".c_proj", ".c_fc" };
    bool conv1d = has_conv1d(checkpoint);
    for (size_t i = 0; i < checkpoint->module_count; i++) {
        bq_module *module = &checkpoint->modules[i]->module;
        mark_experts(checkpoint, module);
        for (size_t j = 0; conv1d && j < BQ_COUNT(conv1d_names); j++)
            module->transposed |= bq_ends_with(module->name, conv1d_names[j]);
    }
}
