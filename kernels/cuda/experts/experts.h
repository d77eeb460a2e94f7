/*
 * The families for experts. A call is a chain of kernels, none of which waits for the host:
 *
 *     sort or group   lists the token tiles; sort also copies the rows of x into expert order
 *     a matmul        the kernel of a dense family, in its routed form, with the epilogue
 *     down, combine   for moe: a second matmul on the same list, then each token's weighted sum
 *
 * The direct families, for a few rows, have no first kernel: each row is a tile of its own.
 * With quantized activations a quantizer comes before each matmul, and does the copying for sort.
 * Dequant decodes the active experts before each matmul. A stacked gate that ends inside a record
 * gets its function from a kernel of its own, and these families take such dense problems too.
 * F16 lacks the range for what passes between kernels, so that is floats; see plain/floats.h.
 */
#ifndef BQ_CUDA_EXPERTS_H
#define BQ_CUDA_EXPERTS_H

#include "cuda/plain/floats.h"
#include "cuda/quantize/quantize.h"

/* As device code names it, so that the file is the same for both. */
#include "experts/arguments.h"

extern const bq_family bq_cuda_experts_wgmma, bq_cuda_experts_mma, bq_cuda_experts_plain,
    bq_cuda_experts_dequant, bq_cuda_experts_fp8, bq_cuda_direct_wgmma, bq_cuda_direct_mma;

/* A dense family, as the maker of a chain's matmuls. */
typedef struct bq_engine {
    const bq_family *family;
    bq_cuda_step_launch *launch;
    /* Optional: sets the axes that need no new kernel to what usually does best. */
    void (*settle)(const bq_site *site, int64_t tokens, bq_params *params);
    /* For an engine whose x is FP8 codes, in place of bq_cuda_step_of and bq_cuda_width_step. */
    bq_cuda_step (*step_of_codes)(const bq_site *site, const bq_call *call);
    int (*width_step)(int tokens);
    /* Optional: whether such a matmul can quantize its own results, as the next one's x. */
    bool (*requantizes)(const bq_site *site, const bq_params *params);
} bq_engine;

extern const bq_engine bq_engine_wgmma, bq_engine_mma;

/*
 * A family's axes are its engine's, by name, and the first is `tokens`. Those that start with
 * "down_" are the plan of the second matmul, and must have their first value unless there is one.
 * An engine's axis that the family lacks has its first value too.
 */
typedef struct bq_recipe {
    const bq_family *family;
    const bq_engine *engine;
    bool direct;
} bq_recipe;

/* Dequant has too few of its engine's axes for that. */
static inline bool bq_chain_settles(bq_recipe recipe)
{
    return recipe.engine->settle && recipe.family->strategy == BQ_STRATEGY_INLINE;
}

enum { BQ_FIRST, BQ_DOWN };

typedef struct bq_matmul {
    bq_problem problem;
    bq_instance instance; /* its site points at `problem`, so a matmul is never copied */
    bool reads_floats,
        narrows; /* its x is floats in place of F16; and the engine cannot take those */
    void *floats_kernels[BQ_FLOATS_KERNELS];
} bq_matmul;

/* A plan, taken apart. */
typedef struct bq_chain {
    const bq_engine *engine;
    bq_matmul matmuls[2];
    int matmul_count, tile_tokens, width_step, band;
    bool direct, sorts, finishes, decodes, quantizes;
    bool aligns;              /* the first matmul reads the caller's x, and may need a copy */
    bool requantizes;         /* the first matmul does the work of the second quantizer */
    bq_dtype middle, results; /* of moe's values between its matmuls, and after them */
    bq_cuda_quantizer quantizers[2];
    void *quantizer_kernels[2], *revealer;                  /* which fills bq_args.intermediates */
    void *router, *finisher, *decoder, *combiner, *aligner; /* kernels, once it is loaded */
} bq_chain;

/* chain.c */
void bq_chain_make(bq_recipe recipe, const bq_site *site, const bq_params *params, bq_chain *chain);
/* Which matmul an axis is for, or -1 for both; and its place among the engine's axes. */
int bq_chain_axis_matmul(bq_recipe recipe, size_t axis);
size_t bq_chain_engine_axis(bq_recipe recipe, size_t axis);
/* A value of an engine's plan, or NULL if it has no such axis. */
int32_t *bq_chain_value(const bq_engine *engine, bq_params *params, const char *axis);
const char *bq_chain_why_not(bq_recipe recipe, const bq_site *site, const bq_params *params);
size_t bq_chain_sources(bq_recipe recipe, const bq_site *site, const bq_params *params,
                        bq_source_text sources[BQ_MAX_KERNELS]);
bq_status bq_chain_load(bq_recipe recipe, bq_instance *instance);
void bq_chain_unload(bq_instance *instance);

/* workspace.c. Offsets are in bytes, and strides in elements. */
typedef struct bq_room {
    int64_t rows, token_tiles, actives; /* the most that any routing gives */
    int64_t places_in_tiles;
    int64_t stored_rows; /* with a spare tile, since TMA is slow past the end */
    size_t list, active_list, places, exchange, decoded, sorted_x, sums, middle, results, bytes;
    size_t sources, scales[2], quantized_middle, narrowed;
    int64_t x_stride, quantized_stride, sums_stride, middle_stride, results_stride;
} bq_room;

bq_room bq_chain_room(const bq_instance *instance, int64_t tokens);
size_t bq_chain_workspace_bytes(const bq_instance *instance, int64_t tokens);

/* launch.c */
const char *bq_chain_declines(const bq_instance *instance, const bq_call *call);
size_t bq_chain_staging_bytes(const bq_instance *instance, const bq_call *call);
bq_status bq_chain_launch(const bq_instance *instance, const bq_call *call, bq_stream stream);

/* route.c */
bq_cuda_slots bq_chain_slots(const bq_problem *problem, const bq_call *call, const bq_room *room);
/* Launches the first kernel. */
bq_status bq_chain_route(const bq_instance *instance, const bq_call *call, const bq_room *room,
                         bq_stream stream);

/* quantize.c. Quantizes a matmul's x, unless the matmul before did, and points its call at the
 * result. */
bq_status bq_chain_quantize(const bq_instance *instance, int matmul, const bq_room *room,
                            bq_call *call, bq_stream stream);

/* model.c */
typedef struct bq_load {
    double actives, tiles; /* expected, under uniform routing */
    double rows, width;    /* in all, and the mean of a tile's, rounded up to its step */
} bq_load;

bq_load bq_chain_expected_load(const bq_chain *chain, const bq_problem *problem, int64_t tokens);
/* The matmul as one dense product that takes as long: its site points at `problem`. */
bq_site bq_chain_equivalent(const bq_matmul *matmul, const bq_load *load, bq_problem *problem,
                            int64_t *tokens);
double bq_chain_matmul_us(const bq_chain *chain, int matmul, const bq_load *load);
double bq_chain_estimate_us(bq_recipe recipe, const bq_site *site, const bq_params *params,
                            int64_t tokens);

/* propose.c */
void bq_chain_propose(bq_recipe recipe, const bq_site *site, bq_proposals *proposals);

#endif
