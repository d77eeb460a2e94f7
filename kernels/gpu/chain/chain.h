/*
 * A plan of a family that is derived from an engine is a list of steps, none of which waits for the
 * host. Its sources, loading, workspace, estimate and launch all follow from that list:
 *
 *     align       copies an x that the engine cannot read where it lies
 *     route       lists the token tiles, and for unsorted ids copies x into expert order
 *     factors     finds each token's factor for a norm; some engines do that themselves
 *     quantize    writes the codes of x or, to emulate, the values that they stand for; some
 *                 engines do that themselves
 *     narrow      scales rows of floats into F16; `redo` later mends what that cost
 *     decode      decodes the active experts, for dequant
 *     multiply    the engine, with the bias and the epilogue
 *     finish      the epilogue, where the engine lacks some of it, or a stacked gate ends inside a
 *                 record
 *     combine     each token's weighted sum; `reveal` fills bq_args.intermediates
 *
 * moe has the steps from quantize to multiply twice, as two stages. Within a call, kernels overlap
 * by dependent launch where the device has it. Each waits before it lets the next one start, so a
 * kernel may read, even before its own wait, what was written two or more kernels back. The
 * quantizer between the stages, and redo, do not count as such a kernel: they let the next one
 * start at once.
 */
#ifndef BQ_GPU_CHAIN_H
#define BQ_GPU_CHAIN_H

#include "gpu/matmul/engine.h"
#include "gpu/quantize/quantize.h"
#include "ops/ops.h"

/* As device code names them, so that the files are the same for both. */
#include "experts/arguments.h"
#include "plain/arguments.h"

typedef enum bq_derivation {
    BQ_DERIVE_DENSE,
    BQ_DERIVE_EMULATED, /* dense, on the values of quantized activations */
    BQ_DERIVE_EXPERTS,
    BQ_DERIVE_DIRECT,  /* a few rows of experts, unsorted */
    BQ_DERIVE_DECODED, /* experts by dequant, on the first engine that can */
} bq_derivation;

/*
 * A derived family. Its axes are the shared ones, then the first matmul's, and then those of moe's
 * second, which start with "down_". A dense family's are all shared. One may be the quantizer's.
 */
typedef struct bq_recipe {
    bq_family family;
    bq_derivation derivation;
    const bq_engine *const *engines; /* from its own on; ends with NULL */
    size_t shared_axes, each_axes;
} bq_recipe;

/* The parts of the workspace. Steps that name the same one take turns with it. */
typedef enum bq_slot {
    BQ_SLOT_NONE, /* the caller's y */
    BQ_SLOT_LIST,
    BQ_SLOT_ACTIVES,
    BQ_SLOT_PLACES,
    BQ_SLOT_NARROWED,
    BQ_SLOT_ENGINE,
    BQ_SLOT_DECODED,
    BQ_SLOT_X, /* sorted or quantized, and later the results of down */
    BQ_SLOT_SUMS,
    BQ_SLOT_MIDDLE,
    BQ_SLOT_SOURCES,
    BQ_SLOT_X_SCALES,
    BQ_SLOT_MIDDLE_SCALES,
    BQ_SLOT_QUANTIZED_MIDDLE,
    BQ_SLOT_FACTORS,
    BQ_SLOTS,
} bq_slot;

/* Where rows lie between two steps. */
typedef struct bq_buffer {
    bq_slot slot, scales;
    int64_t pitch;
} bq_buffer;

enum { BQ_FIRST, BQ_DOWN, BQ_MOST_STEPS = 14 };

typedef struct bq_stage {
    bq_matmul_plan plan;
    bq_gpu_quantizer quantizer;
    bq_buffer quantized, y;
    bool reads_x;          /* the caller's, or an aligned copy */
    size_t weights_offset; /* once it is loaded */
} bq_stage;

typedef struct bq_step {
    const struct bq_step_kind *kind;
    int stage;
    void *kernels[BQ_STEP_KERNELS];
} bq_step;

typedef struct bq_chain {
    const bq_engine *engine;
    const bq_problem *problem;
    bq_geometry sizes;
    bq_matmul first; /* with its function, even where `finish` applies that */
    bq_stage stages[2];
    int stage_count, tile_tokens, width_step, band;
    bool sorts, requantizes, finishes;
    int64_t expert_bytes;        /* of the first matmul, once it is loaded */
    bq_buffer sorted, activated; /* what route and the function leave */
    bq_step steps[BQ_MOST_STEPS];
    size_t step_count;
} bq_chain;

/* The most that any routing of a call gives. */
typedef struct bq_extent {
    int64_t rows, actives, token_tiles;
    int64_t stored_rows; /* with a spare tile, since TMA is slow past the end */
    int64_t places;      /* for rows, in all the tiles */
} bq_extent;

/* What is expected of a call under uniform routing. */
typedef struct bq_demand {
    int64_t tokens;
    double actives, tiles;
    double rows, width; /* in all, and the mean of a tile's, rounded up to its step */
} bq_demand;

/* A call on its way through the steps. */
typedef struct bq_flow {
    const bq_chain *chain;
    const bq_call *call;
    bq_stream stream;
    bq_extent extent;
    unsigned char *slots[BQ_SLOTS + 1]; /* the last is the end, where `align` copies to */
    bq_gpu_rows x;                      /* what the latest step left for the next */
    bq_gpu_floats floats;               /* from narrow to redo */
    float *factors;                     /* once they are found */
    bool dependent, early;              /* for the next kernel, as in bq_matmul_call */
} bq_flow;

/* The constants of the steps' own estimates. */
// clang-format off
#define BQ_STEP_CONSTANTS(X) \
    X(route_us, 2.5) \
    X(narrow_us, 3) \
    X(decode_us, 3) \
    X(finish_us, 3) \
    X(combine_us, 1.5) \
    X(copy_efficiency, 0.85) /* the share of the roofline's bandwidth that they reach */
// clang-format on

typedef struct bq_step_constants {
    BQ_STEP_CONSTANTS(BQ_COST_MEMBER)
} bq_step_constants;

extern const bq_cost_model bq_step_costs;

static inline const bq_step_constants *bq_step_fit(const bq_chain *chain)
{
    return bq_constants_of(chain->first.constants, &bq_step_costs);
}

typedef struct bq_step_kind {
    size_t (*sources)(const bq_chain *chain, const bq_stage *stage,
                      bq_source_text sources[BQ_STEP_KERNELS]);
    /* Optional, these two. `reserve` raises the sizes of the slots that the step writes. */
    double (*estimate_us)(const bq_chain *chain, const bq_stage *stage, const bq_demand *demand);
    void (*reserve)(const bq_chain *chain, const bq_stage *stage, const bq_extent *extent,
                    int64_t bytes[BQ_SLOTS]);
    bq_status (*launch)(bq_flow *flow, const bq_stage *stage, void *const *kernels);
} bq_step_kind;

extern const bq_step_kind bq_align_step, bq_route_step, bq_factors_step, bq_quantize_step,
    bq_narrow_step, bq_decode_step, bq_multiply_step, bq_redo_step, bq_finish_step, bq_combine_step,
    bq_reveal_step;

/* chain.c. The site's family is a recipe. */
const bq_engine *bq_chain_engine(const bq_site *site);
void bq_chain_make(const bq_site *site, const bq_params *params, bq_chain *chain);
/* The value of one of the engine's axes in a plan, or NULL if it has no such axis. */
int32_t *bq_engine_value(const bq_engine *engine, bq_params *params, const char *axis);
int32_t *bq_recipe_value(const bq_recipe *recipe, size_t axis, const bq_engine *engine,
                         bq_params *params); /* the same for an axis of the family */

/* Libraries add none to floats, and it comes after a norm's factor. */
static inline bool bq_finish_adds_bias(const bq_chain *chain)
{
    return chain->finishes && (!chain->engine->epilogues || chain->first.finishes_norm);
}

/* steps.c: the hooks of every derived family, but for `propose`. */
extern const bq_family bq_chain_hooks;
bq_gpu_rows bq_callers_x(const bq_chain *chain, const bq_call *call);
bq_gpu_rows bq_callers_y(const bq_chain *chain, const bq_call *call);
bq_gpu_rows bq_flow_rows(const bq_flow *flow, bq_buffer buffer);
/* Launches a kernel that waits for the one before it, if `waits`. */
bq_status bq_flow_launch(bq_flow *flow, void *kernel, bq_launch launch, bool waits);
void bq_reserve(int64_t bytes[BQ_SLOTS], bq_slot slot, int64_t least);
double bq_copy_us(const bq_chain *chain, double bytes);

/* align.c: bq_family.staging_bytes. */
size_t bq_align_bytes(const bq_instance *instance, const bq_call *call);

/* factors.c */
bq_gpu_fusion bq_flow_fusion(const bq_flow *flow);

/* order.c: bq_family.order, where the engine has one. */
bool bq_chain_order(const bq_site *site, const bq_params *params, char name[BQ_ORDER_BYTES]);

/* route.c */
bq_gpu_slots bq_flow_slots(const bq_flow *flow);
bq_demand bq_demand_of(const bq_chain *chain, int64_t tokens);

/* multiply.c */
bq_matmul_call bq_stage_call(const bq_flow *flow, const bq_stage *stage);
const char *bq_stage_declines(const bq_chain *chain, const bq_stage *stage, const bq_call *call);
/* A routed matmul as one dense product that takes as long. */
bq_matmul bq_dense_equivalent(const bq_matmul *matmul, const bq_demand *demand, int64_t *tokens);

/* quantize.c */
void bq_reserve_quantized(const bq_stage *stage, const bq_extent *extent, int64_t bytes[BQ_SLOTS]);

/* propose.c, pairs.c and groups.c: for dense families, for experts, and under `experts_only`. */
void bq_propose_dense(const bq_site *site, bq_proposals *proposals);
void bq_propose_pairs(const bq_site *site, bq_proposals *proposals);
void bq_propose_groups(const bq_site *site, bq_proposals *proposals);

#endif
