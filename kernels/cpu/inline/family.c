/*
 * cpu_inline: vector kernels that apply the scales inside the matmul.
 *
 * With `staged` 0, weights go from codes to registers, which suits a few tokens, and `unroll` rows
 * run together for a lone token. With 1, each tile is decoded into the cache and used by every
 * token, `unroll` vectors of them at a time. `bf16` multiplies pairs of BF16 values.
 */
#include <stdio.h>

#include "code_hashes.h"
#include "cpu/inline/kernels.h"

static const bq_axis axes[] = {
    [THREADS] = CPU_THREADS_AXIS,
    [STAGED] = BQ_AXIS("staged", 0, 1),
    [TILE_N] = BQ_AXIS("tile_n", 16, 64, 192),
    [TILE_K] = BQ_AXIS("tile_k", 256, STAGED_COLUMNS, DIRECT_COLUMNS),
    [TILE_TOKENS] = BQ_AXIS("tile_tokens", 24, 128, 512),
    [VECTOR_BITS] = BQ_AXIS("vector_bits", 256, 512),
    [BF16] = BQ_AXIS("bf16", 0, 1),
    [UNROLL] = BQ_AXIS("unroll", 2, 4),
};

static const char *why_not_instructions(const bq_site *site, const int32_t *values)
{
    int arch = site->device->caps.arch;
    if (arch < CPU_ARCH_AVX2)
        return "needs AVX2, FMA and F16C";
    if (values[VECTOR_BITS] == 512 && arch < CPU_ARCH_AVX512)
        return "needs AVX-512 F and BW";
    if (values[BF16] && (values[VECTOR_BITS] != 512 || arch < CPU_ARCH_AVX512_BF16))
        return "needs 512-bit vectors with the BF16 and VBMI instructions";
    if (values[BF16] && site->problem->activation != BQ_DTYPE_BF16)
        return "BF16 instructions would round these activations";
    return NULL;
}

static const char *why_not_tiles(const bq_problem *problem, const int32_t *values)
{
    if (values[STAGED] != (values[TILE_K] <= STAGED_COLUMNS))
        return "staged tiles are short, and direct ones long";
    if (bq_cpu_oversized(&axes[TILE_N], values[TILE_N], problem->n) ||
        (values[STAGED] && bq_cpu_oversized(&axes[TILE_K], values[TILE_K], problem->k)))
        return "a smaller tile holds the whole extent";
    if (!values[STAGED] && bq_cpu_oversized(&axes[TILE_TOKENS], values[TILE_TOKENS], 1))
        return "only staged tiles gain from more tokens";
    if (values[STAGED] && values[UNROLL] > 2 &&
        (values[VECTOR_BITS] == 256 || values[TILE_TOKENS] < 16 * values[UNROLL]))
        return "too few registers or tokens for so many vectors";
    return NULL;
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    const char *reason = why_not_instructions(site, params->values);
    reason = reason ? reason : why_not_tiles(site->problem, params->values);
    return reason ? reason : bq_cpu_why_not_threads(site, params->values[THREADS]);
}

/* For each weight, in a pass over `tokens` tokens. Rounded from timings on a Zen 4 EPYC. */
static double cycles_per_weight(const bq_site *site, const int32_t *values, int64_t tokens)
{
    static const struct {
        double slicing, product;
    } sets[2][2] = { { { 0.14, 0.054 } }, { { 0.08, 0.050 }, { 0.03, 0.026 } } };
    double slicing = sets[values[VECTOR_BITS] == 512][values[BF16]].slicing;
    double product = sets[values[VECTOR_BITS] == 512][values[BF16]].product;
    double columns = (double)bq_min(values[TILE_K], site->problem->k);
    double rows = (double)bq_min(values[TILE_N], site->problem->n);
    double unrolling = values[UNROLL] == 4 ? 1 : 1.02;
    if (!values[STAGED]) {
        int64_t decodings = tokens / DIRECT_TOKENS + __builtin_popcountll(tokens % DIRECT_TOKENS);
        return unrolling * (1 + 4 / rows) *
               ((double)decodings * slicing + (double)tokens * (1.2 * product + 10 / columns));
    }
    double padding = (double)bq_round_up((int64_t)rows, STAGED_ROWS) / rows;
    double lanes = (double)bq_round_up(tokens, values[VECTOR_BITS] / 32);
    return bq_cpu_decode_cycles(site) + 0.1 +
           unrolling * padding * lanes * product * (1 + 4 / rows + 8 / columns);
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_problem *problem = site->problem;
    const int32_t *values = params->values;
    int64_t passes = bq_ceil_div(tokens, values[TILE_TOKENS]);
    int64_t tasks = bq_ceil_div(problem->n, values[TILE_N]);
    double n = (double)problem->n;
    double k = (double)problem->k;
    double cycles = n * k * cycles_per_weight(site, values, bq_ceil_div(tokens, passes)) +
                    (double)tokens / (double)passes * 3 * (k + n) + 150 * (double)tasks;
    /* Waiting for memory hides most of the arithmetic, not all. */
    double hidden_us = bq_cpu_time_us(site, values[THREADS], tasks, cycles, 0);
    double bound_us =
        bq_cpu_time_us(site, values[THREADS], tasks, cycles, bq_cpu_weight_bytes(problem));
    return (double)passes * (0.9 * bound_us + 0.1 * hidden_us);
}

static bool order(const bq_site *site, const bq_params *params, char name[BQ_ORDER_BYTES])
{
    (void)site;
    const int32_t *values = params->values;
    snprintf(name, BQ_ORDER_BYTES, "%s %s in %d bits, by %d columns",
             values[STAGED] ? "staged" : "direct", values[BF16] ? "pairs" : "floats",
             values[VECTOR_BITS], values[TILE_K]);
    return true;
}

const bq_family bq_cpu_inline = {
    .name = "cpu_inline",
    .backend = "cpu",
    .strategy = BQ_STRATEGY_INLINE,
    .layouts = bq_cpu_rows_only,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = bq_cpu_inline_launch,
    .workspace_bytes = bq_cpu_inline_workspace,
    .declines = bq_cpu_declines_narrow,
    .order = order,
};
