/*
 * Families, layouts and plug-ins: how kernels are described to libbq.
 *
 * A family is one way to compute problems, as data. A plan is a family with every axis fixed. Any
 * plan that why_not accepts must give the right answer, and the same bits each time, for every
 * token count; how fast is the tuner's business.
 */
#ifndef BQ_FAMILY_H
#define BQ_FAMILY_H

#include "bq_activations.h"
#include "bq_driver.h"
#include "bq_experts.h"

#define BQ_MAX_AXES 16
#define BQ_MAX_KERNELS 8
#define BQ_ORDER_BYTES 192

/* An axis with no values is open: it takes whatever its family proposes. */
typedef struct bq_axis {
    const char *name;
    const int32_t *values;
    size_t count;
} bq_axis;

/* In C: static const bq_axis axes[] = { BQ_AXIS("split", 1, 2, 4) }; */
#define BQ_AXIS(label, ...)                                                                        \
    {                                                                                              \
        label, (const int32_t[]){ __VA_ARGS__ }, BQ_COUNT(((const int32_t[]){ __VA_ARGS__ }))      \
    }

/* One value for each axis, in the family's order; the rest are 0. */
typedef struct bq_params {
    int32_t values[BQ_MAX_AXES];
} bq_params;

typedef struct bq_layout bq_layout;
typedef struct bq_family bq_family;

/*
 * The constants that some estimates share, which `bqtune run` fits to a device. Each is positive,
 * and an estimate should be a smooth function of it. The values are for targets with no fit.
 */
typedef struct bq_cost_model {
    const char *name; /* with a dot and a constant's name, it names that constant in files */
    const char *const *names;
    const double *values;
    size_t count;
} bq_cost_model;

/* Values for every cost model's constants. NULL stands for their own. */
typedef struct bq_constants bq_constants;

/* A model's `count` doubles, in its order. */
BQ_API const void *bq_constants_of(const bq_constants *constants, const bq_cost_model *model);

/* A problem on a device, with its weights in some layout. */
typedef struct bq_site {
    const bq_device *device;
    const bq_problem *problem;
    const bq_layout *layout;
    bool dependent_launch;
    const bq_family *family;       /* in a family's hooks, that family: libbq sets it */
    const bq_constants *constants; /* for estimate_us and propose: libbq sets it */
} bq_site;

/*
 * More bits of bq_survey.too_narrow. The scales of 4-bit codes spread too widely to be folded into
 * E4M3 exactly: within some 128 columns, or along some row.
 */
enum { BQ_UNFOLDABLE_SPAN = 1 << 8, BQ_UNFOLDABLE_ROW = 1 << 9, BQ_UNFOLDABLE = 3 << 8 };

/* What a layout learns about a tensor before packing it. */
typedef struct bq_survey {
    /* A bit for each bq_dtype that is too narrow for the spread of the scales along some row. */
    unsigned too_narrow;
    unsigned too_narrow_across; /* the same for their spread over the whole tensor */
    float largest_scale;
    uint32_t reserved[5];
} bq_survey;

/* How weights lie in device memory. The hooks get tensors that are on the device. */
struct bq_layout {
    const char *name; /* ends in its version, as "cuda_records.1" */
    const char *backend;
    size_t (*bytes)(const bq_problem *problem);
    /* Refuses what bq_tensor_check does, writes nothing to the weights, and waits for the stream.
     */
    bq_status (*survey)(const bq_site *site, const bq_tensor *tensor, bq_survey *survey,
                        bq_stream stream);
    bq_status (*pack)(const bq_site *site, const bq_tensor *tensor, const bq_survey *survey,
                      void *packed, bq_stream stream);
    /* Fills codes and scales, and tensor_scale if it keeps that. NULL where it loses them. */
    bq_status (*unpack)(const bq_site *site, const void *packed, bq_tensor *tensor,
                        bq_stream stream);
    /* Optional. Whether it is the usual layout here, in place of the back end's first. */
    bool (*preferred)(const bq_caps *caps, const bq_problem *problem);
    /* Optional. Whether what makes it fast is missing here, so that even a table cannot pick it. */
    bool (*avoided)(const bq_caps *caps, const bq_problem *problem);
    uint64_t reserved[7];
};

/*
 * Layouts only pack plain problems. The parts of any other lie one after another, each aligned to
 * 256, and this is where one starts. In moe every down comes after every gate and up, so each of
 * its two matmuls has the very bytes of a grouped problem's weights, and can take a plan of one.
 */
BQ_API size_t bq_part_offset(const bq_layout *layout, const bq_problem *problem, int64_t expert,
                             int64_t part);

/* The members of bq_args for the residual and the norms. Those that the problem lacks are NULL. */
typedef struct bq_fused_args {
    const void *residual, *gain;
    void *gained;
    float *y_squares;
    const float *x_squares;
    int64_t residual_stride, gained_stride;
    float gain_offset, epsilon;
} bq_fused_args;

/* bq_args as a family sees them: checked, with at least one token and every default filled in. */
typedef struct bq_call {
    int64_t tokens;
    const void *x, *bias;
    void *y;
    int64_t x_stride, y_stride;
    const void *weights;                /* packed */
    bool too_narrow, too_narrow_across; /* the survey's bits for this activation type */
    void *workspace;
    size_t workspace_bytes;
    /* Unless the problem is plain: */
    const int32_t *ids, *offsets, *x_ids; /* whose values are not checked */
    const float *routing_weights;
    const void *down_bias;
    int64_t slot_rows, x_slots;
    uint32_t unused;
    float swiglu_alpha, swiglu_limit;
    /* With quantized activations: */
    const void *x_scales;
    int64_t x_scale_row_stride, x_scale_column_stride;
    const float *x_tensor_scale, *intermediate_tensor_scale; /* NULL for 1 */
    void *intermediates;                                     /* or NULL */
    /* For the gradients: */
    const void *saved;
    uint64_t unfoldable;         /* the survey's BQ_UNFOLDABLE bits */
    const bq_fused_args *fusion; /* with residual, starts_norm or finishes_norm */
    uint64_t reserved[6];
} bq_call;

/* All the rows of a call's x, for a problem with quantized activations. */
BQ_API bq_activations bq_call_activations(const bq_problem *problem, const bq_call *call);
/* Rows between moe's matmuls, end to end in the activation type. */
BQ_API bq_activations bq_call_intermediates(const bq_problem *problem, const bq_call *call,
                                            const void *values, int64_t rows);
/*
 * On the host, replaces such rows of floats by what their codes stand for. It quantizes `rounded`,
 * their copy in the activation type, but the float itself where that has overflowed F16.
 */
BQ_API bq_status bq_quantize_intermediates(const bq_problem *problem, const bq_call *call,
                                           const void *rounded, int64_t rows, float *values);

/* Takes a family's proposals. It drops those that why_not refuses. */
typedef struct bq_proposals {
    int64_t tokens;
    double to_beat_us; /* plans estimated to be slower than this are not wanted; may be INFINITY */
    void (*add)(struct bq_proposals *proposals, const bq_params *params);
} bq_proposals;

/* A plan that is loaded on a device. It does not change once `load` has returned. */
typedef struct bq_instance {
    bq_site site;
    bq_params params;
    void *kernels[BQ_MAX_KERNELS];
    void *state; /* the family's own */
} bq_instance;

/* Kinds of problem, as bits. A family that runs an operation on experts is offered any epilogue. */
enum {
    BQ_RUNS_PLAIN = 1 << BQ_OP_DENSE,
    BQ_RUNS_BATCHED = 1 << BQ_OP_BATCHED,
    BQ_RUNS_GROUPED = 1 << BQ_OP_GROUPED,
    BQ_RUNS_GATHER = 1 << BQ_OP_GATHER,
    BQ_RUNS_MOE = 1 << BQ_OP_MOE,
    BQ_RUNS_EMBEDDING = 1 << BQ_OP_EMBEDDING,
    BQ_RUNS_GRADIENTS = 1 << BQ_OP_INPUT_GRADIENT | 1 << BQ_OP_WEIGHT_GRADIENT,
    BQ_RUNS_DENSE_EPILOGUE = 1 << 16,
    BQ_RUNS_AFFINE = 1 << 17,                       /* those kinds in the affine formats too */
    BQ_RUNS_AFFINE_ONLY = BQ_RUNS_AFFINE | 1 << 18, /* and in no block format */
    BQ_RUNS_QUANTIZED = 1 << 19, /* those kinds with quantized activations too, in any scaling */
    BQ_RUNS_QUANTIZED_ONLY = BQ_RUNS_QUANTIZED | 1 << 20,
    BQ_RUNS_PLAIN_IF_QUANTIZED = 1 << 21,
    /* Quantized only, on a weight-only kernel: it gains no speed, so `auto` passes it over. */
    BQ_RUNS_EMULATED = BQ_RUNS_QUANTIZED_ONLY | 1 << 22,
};

/* Sets of formats. The affine ones have no bit each: `runs` declares them all. */
#define BQ_FORMAT_BIT(format) (UINT64_C(1) << (format))
#define BQ_BLOCK_FORMATS (BQ_FORMAT_BIT(BQ_FORMAT_NVFP4 + 1) - 1) /* fp8_tensor to nvfp4 */
#define BQ_INTEGER_FORMATS                                        /* int and uint */               \
    (BQ_FORMAT_BIT(BQ_FORMAT_UINT8_CHANNEL + 1) - BQ_FORMAT_BIT(BQ_FORMAT_INT4_G32))
#define BQ_AFFINE_4_8_FORMATS (UINT64_C(1) << 62) /* without the other affine ones */

struct bq_family {
    const char *name;
    const char *backend;
    bq_strategy strategy;
    const char *const *layouts; /* that it reads; ends with NULL */
    const bq_axis *axes;
    size_t axis_count;
    const char *code; /* changes whenever the family's code does, so that old timings go stale */
    bool last_resort; /* it declines no call: one for each usual layout and kind of problem */

    /* NULL if the plan can run here, otherwise the reason it cannot. */
    const char *(*why_not)(const bq_site *site, const bq_params *params);
    double (*estimate_us)(const bq_site *site, const bq_params *params, int64_t tokens);
    bq_status (*launch)(const bq_instance *instance, const bq_call *call, bq_stream stream);

    /* The rest are optional. */

    /* The name and version of the vendor library that it calls; NULL if that is missing. */
    const char *(*library)(void);
    /* The plans worth timing at a token count. Without it: every combination of the axes. */
    void (*propose)(const bq_site *site, bq_proposals *proposals);
    /* Fills in the sources of its kernels and returns how many. A NULL text means out of memory. */
    size_t (*sources)(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS]);
    bq_status (*load)(bq_instance *instance); /* after the kernels are loaded */
    void (*unload)(bq_instance *instance);
    /* Enough for every call of up to this many tokens. */
    size_t (*workspace_bytes)(const bq_instance *instance, int64_t tokens);
    /* NULL if it can take this call, otherwise the reason, as a literal. Reads no device memory. */
    const char *(*declines)(const bq_instance *instance, const bq_call *call);
    unsigned runs; /* the kinds of problem that it is offered; 0 for BQ_RUNS_PLAIN */
    /* {"axis":value,...}: what a stored plan gets for an axis that came after it. */
    const char *defaults;
    /* Whether the plan was chosen for another version of the library, and so must be checked. */
    bool (*carried_over)(const bq_params *params);
    /*
     * Workspace beyond workspace_bytes, in which this call's x is first copied to aligned rows. A
     * call that lacks it counts as declined.
     */
    size_t (*staging_bytes)(const bq_instance *instance, const bq_call *call);
    uint64_t formats; /* a BQ_FORMAT_BIT for each that it is offered; 0 for BQ_BLOCK_FORMATS */
    /* Keys of the later members of bq_problem that it heeds; ends with NULL. It is offered no
     * other. */
    const char *const *fields;
    /*
     * On an untried device only a table picks it, and tuning doubts its estimates. With `library`
     * that holds on every device.
     */
    bool needs_table;
    /* Optional. Those whose constants its estimates read; ends with NULL. */
    const bq_cost_model *const *costs;
    /*
     * Names the plan's order of summation, in a string that starts empty. Plans with one name, of
     * any family, must give a row the same bits whatever else is in the call. False if this plan's
     * bits depend on that. Without it, a family is offered no batch_invariant problem.
     */
    bool (*order)(const bq_site *site, const bq_params *params, char name[BQ_ORDER_BYTES]);
};

/*
 * A plug-in is a shared library that defines
 *     BQ_API const bq_plugin bq_plugin_entry;
 * `version` rises when a struct that it reaches gains members. libbq takes its own and all earlier
 * ones. Each list ends with NULL, or is NULL.
 */
#define BQ_PLUGIN_VERSION 1

typedef struct bq_plugin {
    int version;
    const bq_family *const *families;
    const bq_layout *const *layouts;
    const bq_driver *const *drivers;
} bq_plugin;

/* Both add to the registry for the rest of the process. Adding the same one again does nothing. */
BQ_API bq_status bq_plugin_add(const bq_plugin *plugin);
BQ_API bq_status bq_plugin_load(const char *path);

#endif
