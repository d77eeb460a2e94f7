/*
 * How long a chain takes under uniform routing. Each matmul is priced by its engine's model, as a
 * dense product whose rows are those of all the active experts, on tiles of the mean width.
 */
#include <math.h>

#include "cuda/experts/experts.h"

/* Sorting and combining reach this share of the roofline's bandwidth. */
static const double COPY_EFFICIENCY = 0.85;
static const double ROUTE_US = 2.5, COMBINE_US = 1.5, EXTRA_KERNEL_US = 3;

/* The cost of reading an expert again in a direct matmul, where L2 often still has it. */
static const double SHARED_READ = 0.4;

enum { QUANTILES = 16 };

/* An expert's rows are binomial. The active ones are taken as normal, at a few quantiles. */
bq_load bq_chain_expected_load(const bq_chain *chain, const bq_problem *problem, int64_t tokens)
{
    static const double half_quantiles[QUANTILES / 2] = { 0.08, 0.24, 0.40, 0.58,
                                                          0.78, 1.01, 1.32, 1.97 };
    bq_geometry sizes = bq_problem_geometry(problem);
    double experts = (double)sizes.experts, share = fmin(1, (double)sizes.picks / experts);
    double rows = (double)tokens * (double)sizes.picks, mean = rows / experts;
    int tile_tokens = chain->tile_tokens;
    double active = 1 - pow(1 - share, (double)tokens), deviation = sqrt(mean * (1 - share));
    if (chain->direct) {
        double reads = experts * active + SHARED_READ * (rows - experts * active);
        return (bq_load){ reads, reads, rows, tile_tokens };
    }
    double step = chain->width_step, tiles = 0, steps = 0;
    for (int i = 0; i < QUANTILES; i++) {
        double count =
            fmax(1, mean / active + (i % 2 ? 1 : -1) * half_quantiles[i / 2] * deviation);
        tiles += ceil(count / tile_tokens) / QUANTILES;
        steps += ceil(count / step) / QUANTILES;
    }
    return (bq_load){ experts * active, experts * active * tiles, rows, steps * step / tiles };
}

bq_site bq_chain_equivalent(const bq_matmul *matmul, const bq_load *load, bq_problem *problem,
                            int64_t *tokens)
{
    double tiles_each = fmax(1, round(load->tiles / load->actives));
    double rows = (double)bq_cuda_padded_rows(&matmul->problem) * load->tiles / tiles_each;
    *problem = matmul->problem;
    problem->n = 128 * (int64_t)ceil(fmin(rows, (double)BQ_MAX_EXTENT) / 128);
    *tokens = (int64_t)(tiles_each * round(load->width));
    bq_site site = matmul->instance.site;
    site.problem = problem;
    return site;
}

double bq_chain_matmul_us(const bq_chain *chain, int matmul, const bq_load *load)
{
    const bq_family *engine = chain->engine->family;
    bq_problem problem;
    int64_t tokens;
    bq_site site = bq_chain_equivalent(&chain->matmuls[matmul], load, &problem, &tokens);
    bq_params params = chain->matmuls[matmul].instance.params;
    *bq_chain_value(chain->engine, &params, "tokens") = (int32_t)round(load->width);
    return engine->estimate_us(&site, &params, tokens);
}

static double copy_us(const bq_site *site, double bytes)
{
    return bytes / (COPY_EFFICIENCY * site->device->caps.bytes_per_us);
}

static double decode_us(const bq_site *site, const bq_matmul *matmul, const bq_load *load)
{
    bq_site packed = { .device = site->device,
                       .problem = &matmul->problem,
                       .layout = site->layout };
    double bytes = bq_cuda_weight_bytes(&packed) + bq_cuda_weight_bytes(&matmul->instance.site);
    return EXTRA_KERNEL_US + copy_us(site, load->actives * bytes);
}

double bq_chain_estimate_us(bq_recipe recipe, const bq_site *site, const bq_params *params,
                            int64_t tokens)
{
    bq_chain chain;
    bq_chain_make(recipe, site, params, &chain);
    bq_geometry sizes = bq_problem_geometry(site->problem);
    bq_load load = bq_chain_expected_load(&chain, site->problem, tokens);
    double x_bytes = (load.rows + (double)tokens) * (double)sizes.inputs *
                     (double)bq_dtype_bytes(site->problem->activation);
    double time_us =
        !chain.direct * ROUTE_US + (chain.sorts && !chain.quantizes) * copy_us(site, x_bytes);
    for (int i = 0; i < chain.matmul_count; i++)
        time_us +=
            bq_chain_matmul_us(&chain, i, &load) +
            (chain.decodes ? decode_us(site, &chain.matmuls[i], &load) : 0) +
            (chain.matmuls[i].narrows ? bq_floats_us(&chain.matmuls[i].instance.site, load.rows)
                                      : 0);
    for (int i = 0; chain.quantizes && i < chain.matmul_count - chain.requantizes; i++)
        time_us += bq_cuda_quantizer_us(&site->device->caps, &chain.quantizers[i],
                                        (int64_t)load.rows, chain.matmuls[i].problem.k);
    if (chain.finishes)
        time_us += EXTRA_KERNEL_US + copy_us(site, 9 * load.rows * (double)sizes.width);
    return time_us + (chain.matmul_count > 1) * (COMBINE_US + copy_us(site, x_bytes));
}
