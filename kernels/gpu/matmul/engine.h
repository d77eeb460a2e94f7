/*
 * An engine is one main loop. It is given a description of a matmul, and never a problem. The
 * families that run problems on it, dense or on experts, are derived in gpu/families.c.
 */
#ifndef BQ_GPU_ENGINE_H
#define BQ_GPU_ENGINE_H

#include "code_hashes.h"
#include "gpu/kernel/costs.h"
#include "gpu/records/records.h"
#include "gpu/tiles/arguments.h"

/* Which expert a row of x goes to, and where its result does. form.cuh is the device's side. */
typedef enum bq_row_form {
    BQ_ROWS_DENSE,
    BQ_ROWS_LISTED,    /* token tiles come from a list on the device, each with its expert */
    BQ_ROWS_SCATTERED, /* the same, and a map gives each row's place in y */
    BQ_ROWS_DIRECT,    /* each row is a token tile, and finds its expert among the ids */
} bq_row_form;

typedef enum bq_x_form {
    BQ_X_VALUES, /* of the activation type */
    BQ_X_CODES,  /* of x_format, with their scales */
    BQ_X_FLOATS, /* in place of F16, which lacks the range */
    BQ_X_SCALED, /* such floats as F16, and a factor for each row */
} bq_x_form;

typedef struct bq_matmul {
    const bq_device *device;
    bq_format format;
    bq_dtype activation;
    int64_t experts, n, k;
    bq_row_form rows;
    bq_x_form x;
    bq_format x_format;
    bool quantizes; /* x, under `scaling`, and multiplies the values that the codes stand for */
    bq_scaling scaling;
    bool decoded;     /* the weights were decoded beforehand, record by record */
    bool row_records; /* their layout is that of records/row_codes.cuh */
    bq_function function;
    bq_gating gating;
    bool f32_output;
    bool rounds_floats; /* its float results are rounded to the activation type, where they fit */
    bool residual, starts_norm, finishes_norm;
    bool sums_squares; /* for the norm that it finishes; otherwise it is given the factors */
    bool aligned_y;
    bool dependent_launch;         /* from the call before */
    const bq_constants *constants; /* for estimates */
    bool batch_invariant;
    int parts; /* if it is not 0, only plans whose order of summation has so many are legal */
} bq_matmul;

/* How an engine's plan adds up each output, whatever the tokens. */
typedef struct bq_gpu_order {
    const char *arithmetic;     /* names the main loop's; NULL if the order depends on the tokens */
    int depth, k_groups, split; /* as the axes of those names */
    int variant;                /* anything else that the bits depend on */
} bq_gpu_order;

enum { BQ_STEP_KERNELS = 3 };

typedef struct bq_matmul_plan {
    bq_matmul matmul;
    bq_params params;
    void *kernels[BQ_STEP_KERNELS]; /* once it is loaded */
    void *state;                    /* the engine's, for free() */
} bq_matmul_plan;

/* Rows on the device, `pitch` bytes apart. */
typedef struct bq_gpu_rows {
    unsigned char *start;
    int64_t pitch, count;
    float *scales; /* of codes, or of scaled rows; or the static one that a matmul quantizes by */
    int64_t scale_row_stride, scale_column_stride;
} bq_gpu_rows;

/* One launch of a matmul. */
typedef struct bq_matmul_call {
    bq_gpu_rows x, y;
    bq_gpu_rows y_codes; /* where it requantizes; y may then be NULL */
    const void *weights, *decoded, *bias;
    const float *x_tensor_scale;
    bool too_narrow, too_narrow_across; /* as in bq_call, like the next */
    uint64_t unfoldable;
    float alpha, limit;
    bq_gpu_fusion fusion;
    const bq_gpu_tile_list *list;
    const int *y_rows;
    bq_gpu_slots slots;
    int64_t tokens; /* if routed, those of the most tiles that it can have, all full */
    void *workspace;
    bool dependent; /* it may start before the previous kernel ends */
    bool early;     /* and that kernel writes neither its weights nor its routing */
} bq_matmul_call;

typedef struct bq_axes {
    const bq_axis *items;
    size_t count;
} bq_axes;

#define BQ_AXES(...)                                                                               \
    {                                                                                              \
        (const bq_axis[]){ __VA_ARGS__ }, BQ_COUNT(((const bq_axis[]){ __VA_ARGS__ }))             \
    }

/*
 * The values that a family for experts takes of its engine's axes. The first shared one is
 * `tokens`. In moe, each matmul has its own of the others. An axis left out has its first value.
 */
typedef struct bq_routed_axes {
    bq_axes shared, each;
    const char *defaults; /* as in bq_family */
} bq_routed_axes;

/* The members that bq_family also has mean the same. */
typedef struct bq_engine {
    const char *name; /* "wgmma" gives cuda_wgmma, cuda_experts_wgmma and so on */
    const char *code;
    bq_strategy strategy;
    int arch; /* the first of the only generation that it runs on, or 0 */
    uint64_t formats;
    bool widens; /* it takes any activation_format, as every engine that takes values does */
    const bq_layout *layout; /* NULL for the back end's records */
    unsigned takes;          /* a bit for each bq_x_form */
    bool epilogues, reads_decoded;
    bool ends_blocks;       /* it adds a residual, and starts a norm. Otherwise `finish` does */
    bool finishes_norms;    /* the same */
    bool reads_row_records; /* besides its own layout */
    bool needs_aligned_x;   /* in rows of whole 16-byte cells */
    bool needs_table;
    bool experts_only;   /* it has no dense family, so `propose` is given an expert's mean rows */
    bool codes_by_steps; /* it takes the codes of x as BQ_GPU_WRITES_BY_STEPS leaves them */
    bq_axes axes;
    bq_routed_axes experts, direct; /* with none, there is no such family */
    const char *defaults;

    const char *(*why_not)(const bq_matmul *matmul, const bq_params *params);
    double (*estimate_us)(const bq_matmul *matmul, const bq_params *params, int64_t tokens);
    bq_status (*launch)(const bq_matmul_plan *plan, const bq_matmul_call *call, bq_stream stream);

    /* The rest are optional. */
    const bq_cost_model *costs; /* the constants of its own that estimate_us reads */
    size_t (*sources)(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text sources[BQ_STEP_KERNELS]);
    void (*propose)(const bq_matmul *matmul, bq_proposals *proposals);
    /* False where plans are legal, but only to be checked: its families then propose none. */
    bool (*is_proposed)(const bq_caps *caps, bq_format format);
    /* Sets the axes that need no new kernel to what usually does best. */
    void (*settle)(const bq_matmul *matmul, int64_t tokens, bq_params *params);
    bq_status (*load)(bq_matmul_plan *plan);
    size_t (*workspace_bytes)(const bq_matmul_plan *plan, int64_t tokens);
    /* Without it, the engine's families are last resorts. It sees x, y, the bias and the survey. */
    const char *(*declines)(const bq_matmul_plan *plan, const bq_matmul_call *call);
    int (*width_step)(int tokens); /* in place of bq_gpu_width_step */
    /* Whether it can quantize the values of x as it loads them, in place of a kernel before it. */
    bool (*quantizes)(const bq_matmul *matmul, const bq_params *params);
    /* Whether it finds the factors of a norm from x's squares, in place of a kernel before it. */
    bool (*sums_squares)(const bq_matmul *matmul, const bq_params *params);
    /* Whether it can quantize its own results, as the next matmul's x. */
    bool (*requantizes)(const bq_matmul *matmul, const bq_params *params);
    bq_gpu_order (*order)(const bq_matmul *matmul, const bq_params *params);
    const char *(*library)(void);
    bool (*carried_over)(const bq_params *params);
} bq_engine;

static inline bool bq_engine_runs_on(const bq_engine *engine, const bq_caps *caps)
{
    return !engine->arch || engine->arch / 10 == caps->arch / 10;
}

static inline bool bq_engine_proposes(const bq_engine *engine, const bq_site *site)
{
    const bq_caps *caps = &site->device->caps;
    return bq_engine_runs_on(engine, caps) &&
           (!engine->is_proposed || engine->is_proposed(caps, site->problem->format));
}

/* matmul.c */

static inline bool bq_matmul_is_listed(const bq_matmul *matmul)
{
    return matmul->rows == BQ_ROWS_LISTED || matmul->rows == BQ_ROWS_SCATTERED;
}

static inline int bq_matmul_parts(const bq_matmul *matmul) /* tensors of one expert */
{
    return matmul->gating == BQ_GATING_SEPARATE ? 2 : 1;
}

static inline bool bq_matmul_widens(const bq_matmul *matmul) /* 4-bit weights, to meet x's codes */
{
    return matmul->x == BQ_X_CODES && matmul->x_format != matmul->format;
}

/* Part of why_not, for tensor cores that apply the scales of both operands. */
static inline const char *bq_matmul_why_not_widened(const bq_matmul *matmul)
{
    bool suits = matmul->format == BQ_FORMAT_MXFP4 && matmul->x_format == BQ_FORMAT_MXFP8 &&
                 !matmul->row_records;
    return bq_matmul_widens(matmul) && !suits ? "its W4A8 is mxfp8 on plain records of mxfp4"
                                              : NULL;
}

/* The part of why_not that keeps `propose` to one order at a time. */
static inline const char *bq_matmul_why_not_order(const bq_matmul *matmul, bq_gpu_order order)
{
    bool suits = order.arithmetic && order.k_groups * order.split == matmul->parts;
    return matmul->parts && !suits ? "a batch-invariant problem needs K divided otherwise" : NULL;
}

/* False for a stacked gate that ends inside a record, which no kernel can pair with up. */
bool bq_matmul_can_fuse(const bq_matmul *matmul);
/* The part of why_not that concerns the epilogue, for tiles of this many rows. */
const char *bq_matmul_why_not_tile(const bq_matmul *matmul, int rows);

/* Of one expert. Gate and up are padded apart. */
int64_t bq_matmul_padded_rows(const bq_matmul *matmul);
double bq_matmul_weight_bytes(const bq_matmul *matmul);
int bq_matmul_record_bytes(const bq_matmul *matmul);

/* bq_gpu_source, with the constants of form.cuh, epilogue.cuh and fusion.cuh too. */
char *bq_matmul_source(const bq_matmul *matmul, const char *file, const char *definitions);
/* For weights in records. */
bq_gpu_product bq_matmul_product(const bq_matmul *matmul, const bq_matmul_call *call);

/* tiles.c: for engines on tensor cores. */

/* A routed tile of up to `tokens` is as wide as the next multiple of this. */
int bq_gpu_width_step(int tokens);
/* `declines`, for kernels that multiply scales in 16 bits and keep outputs' pitches in 32. */
const char *bq_gpu_tiles_decline(const bq_matmul_plan *plan, const bq_matmul_call *call);

/* Workspace in which this many blocks each hand over the sums of a tile, held by `warps` warps. */
size_t bq_gpu_exchange_bytes(int64_t blocks, int warps, int rows, int tokens);
bq_status bq_gpu_password(unsigned long long *password);

/* Instructions that decode 8 weights a thread. */
double bq_gpu_decode_operations(const bq_matmul *matmul);
/* The larger of two times, rounded off as where a kernel meets both limits. Sharpness 1 adds. */
double bq_gpu_soft_maximum(double a, double b, double sharpness);

#endif
