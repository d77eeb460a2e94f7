/*
 * A dispatch table, written by bqtune. To use it:
 *
 *     bq_context_add_table(context, &bq_table_stored);
 *
 * Each range gives the most tokens that it serves, a family and its parameters.
 */
#ifndef BQ_EXPORTED_stored
#define BQ_EXPORTED_stored

#include <bq_table.h>

static const bq_table_range bq_ranges_0_stored[] = {
    { BQ_ANY_TOKENS, "cpu_portable", "{\"threads\":1}" },
};

static const bq_table_range bq_ranges_1_stored[] = {
    { BQ_ANY_TOKENS, "cpu_portable", "{\"threads\":1}" },
};

static const bq_table_range bq_ranges_2_stored[] = {
    { BQ_ANY_TOKENS, "release_floats", "{\"step\":1}" },
};

/* Problem, layout, the least and most tokens tuned, and the ranges. */
static const bq_table_entry bq_entries_stored[] = {
    { "{\"activation\":\"bf16\",\"experts\":0,\"format\":\"mxfp8\",\"hidden\":0,\"intermediate\":0,\"k\":32,\"n\":8,\"op\":\"dense\",\"quantize_activations\":false,\"top_k\":0}",
      "cpu_rows.1", 1, 1, 1, bq_ranges_0_stored },
    { "{\"activation\":\"bf16\",\"experts\":0,\"format\":\"nvfp4\",\"hidden\":0,\"intermediate\":0,\"k\":128,\"n\":64,\"op\":\"dense\",\"quantize_activations\":false,\"top_k\":0}",
      "cpu_rows.1", 1, 1, 1, bq_ranges_1_stored },
    { "{\"activation\":\"f32\",\"experts\":0,\"format\":\"fp8_block\",\"hidden\":0,\"intermediate\":0,\"k\":64,\"n\":24,\"op\":\"dense\",\"quantize_activations\":false,\"top_k\":0}",
      "release_floats.1", 1, 4, 1, bq_ranges_2_stored },
};

__attribute__((unused)) static const bq_table bq_table_stored = {
    1, "stored", "cpu", "AMD EPYC (avx2 on model 25.1)", 2, "graph,cold",
    3, bq_entries_stored,
};

#endif
