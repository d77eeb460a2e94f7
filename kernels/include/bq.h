/*
 * libbq: matmuls on block-quantized weights, dispatched by measured tables.
 *
 *     bq_context_create("cuda:0", &context);
 *     bq_context_add_table(context, &bq_table_h100);
 *     bq_op_create(context, &problem, &tensor, &op);
 *     bq_op_run(op, &args, stream);
 *
 * Every function may be called from several threads at once, except on an object that is being
 * destroyed or updated. Destroy operations before their weights, and both before their context.
 * Destroying NULL does nothing. libbq never prints, exits or aborts.
 */
#ifndef BQ_H
#define BQ_H

#include "bq_base.h"
#include "bq_table.h"

typedef struct bq_context bq_context;
typedef struct bq_weight bq_weight;
typedef struct bq_op bq_op;

/* A cudaStream_t, CUstream or hipStream_t. NULL is the default stream, and all that the CPU has. */
typedef void *bq_stream;

BQ_API const char *bq_version(void);

/*
 * `device` is "cpu", "cuda:N", "hip:N", "gpu" for the first GPU, or "auto" for that or else the
 * CPU. The context starts with the table compiled into libbq, then the file that BQ_TABLE names.
 */
BQ_API bq_status bq_context_create(const char *device, bq_context **context);
BQ_API void bq_context_destroy(bq_context *context);

/* Copies the table. Later tables win, for later bindings. Another device's table is not used. */
BQ_API bq_status bq_context_add_table(bq_context *context, const bq_table *table);
BQ_API bq_status bq_context_load_table(bq_context *context, const char *json_path);
/* Why a table is not used, for each that is another device's, latest first; NULL past the last. */
BQ_API const char *bq_context_ignored_table(bq_context *context, size_t index);

/* Keeps the CPU back end's threads on these logical processors, one each. Call before binding. */
BQ_API bq_status bq_context_pin_threads(bq_context *context, const int *processors, size_t count);

/* For programs with no GPU runtime of their own. A copy goes either way, and waits for the stream.
 */
BQ_API bq_status bq_memory_allocate(bq_context *context, size_t bytes, void **memory);
BQ_API void bq_memory_free(bq_context *context, void *memory);
BQ_API bq_status bq_memory_copy(bq_context *context, void *to, const void *from, size_t bytes,
                                bq_stream stream);

typedef struct bq_weight_options {
    size_t size;
    const char *layout; /* NULL: the table's, or else the back end's usual one */
    void *storage;      /* bq_weight_bytes, aligned to 256 (64 on the CPU); NULL to allocate */
    size_t storage_bytes;
    bq_stream stream; /* on which a device tensor becomes ready */
} bq_weight_options;

/* Packs a tensor for the device. The tensor is not needed afterwards. `options` may be NULL. */
BQ_API bq_status bq_weight_create(bq_context *context, const bq_problem *problem,
                                  const bq_tensor *tensor, const bq_weight_options *options,
                                  bq_weight **weight);
BQ_API bq_status bq_weight_bytes(bq_context *context, const bq_problem *problem,
                                 const bq_weight_options *options, size_t *bytes);
/* The layout that a weight gets if its options name none. Fails if no plan could run the problem.
 */
BQ_API bq_status bq_weight_choose_layout(bq_context *context, const bq_problem *problem,
                                         const char **layout);
BQ_API const char *bq_weight_layout(const bq_weight *weight); /* its name, which outlives it */
BQ_API void bq_weight_destroy(bq_weight *weight);

/*
 * Repacks in place, in order on the stream, and waits for that. Operations and captured graphs see
 * the new values. A tensor that is refused leaves the old ones.
 */
BQ_API bq_status bq_weight_update(bq_weight *weight, const bq_tensor *tensor, bq_stream stream);

/*
 * Says whether all that writes the weight's storage has ended by the time a call is launched. Only
 * then do calls start by dependent launch where a table says so, since they read weights early. It
 * starts as true for libbq's own storage, and as false for yours and after bq_weight_quantize.
 */
BQ_API void bq_weight_declare_unchanging(bq_weight *weight, bool unchanging);

/* Fills an allocated tensor that decodes to the same values. Codes under a zero scale may differ.
 */
BQ_API bq_status bq_weight_read(const bq_weight *weight, bq_tensor *tensor, bq_stream stream);

typedef struct bq_op_options {
    size_t size;
    int64_t max_tokens; /* loads no kernel that only larger calls want (they still run); 0: all */
    bool strict;        /* fail with BQ_ERR_MISS where the cost model would be asked */
    /*
     * Let every call start while the kernel before it on the stream is finishing, and not only
     * those that a table names. This declares that whatever writes the packed weights has ended by
     * then. Ignored where the device cannot.
     */
    bool dependent_launch;
    bool ignore_tables; /* take the cost model's plans, and log no miss */
} bq_op_options;

/*
 * Picks a plan for every token count, and compiles and loads them all. On an untried device it also
 * checks those that no table measured, once, on weights of its own. `options` may be NULL.
 */
BQ_API bq_status bq_op_bind(bq_weight *weight, const bq_problem *problem,
                            const bq_op_options *options, bq_op **op);

/* bq_weight_create and bq_op_bind with no options. The operation owns the weight. */
BQ_API bq_status bq_op_create(bq_context *context, const bq_problem *problem,
                              const bq_tensor *tensor, bq_op **op);
BQ_API bq_weight *bq_op_weight(const bq_op *op);
BQ_API void bq_op_destroy(bq_op *op);

/* Enough workspace for every call of up to max_tokens. bq_op_explain tells what one call uses. */
BQ_API size_t bq_op_workspace_bytes(const bq_op *op, int64_t max_tokens);

/*
 * Device pointers, aligned to their element. No output overlaps anything else. Only the device
 * reads ids and offsets, so a captured graph follows their new values, and no value leads outside
 * the buffers.
 */
typedef struct bq_args {
    size_t size;
    int64_t tokens;             /* 0 does nothing */
    const void *x;              /* [tokens, k] */
    void *y;                    /* [tokens, n] */
    int64_t x_stride, y_stride; /* elements from row to row; 0 for k and n */
    const void *bias;           /* [n], or NULL */
    void *workspace;            /* aligned to 256; arbitrary on entry, and this call's alone */
    size_t workspace_bytes;
    const bq_weight *weight; /* in place of the bound one, with its format, shape and layout */

    /*
     * Experts. The bias is then [experts, n]. An id that is out of range is skipped: its rows of y
     * are left alone, and in moe it adds nothing.
     *
     * An embedding takes ids[tokens], and no x or bias. y is [tokens, k], and zero for such an id.
     */
    const int32_t *ids; /* batched: [tokens]; moe: [tokens, top_k]; gather: [slots], or NULL */
    /* grouped: [experts + 1]. Each is raised to the one before, and kept within 0 to tokens. */
    const int32_t *offsets;
    const float *routing_weights; /* moe: [tokens, top_k] */
    const void *down_bias;        /* moe: [experts, hidden], or NULL */
    /*
     * gather: y is tokens / slot_rows slots, and x is x_slots. With no ids, slot s takes expert
     * s % experts. With no x_ids, each slot of x serves an equal run of the slots of y.
     */
    const int32_t *x_ids; /* [slots], or NULL */
    int64_t slot_rows;    /* 0 for 1 */
    int64_t x_slots;      /* 0 for as many as y has */
    bool sorted;          /* has no effect */

    float swiglu_alpha, swiglu_limit; /* of BQ_FUNCTION_CLAMPED_SWIGLU; 0 for 1.702 and 7 */

    /*
     * Quantized activations. Where they are prequantized, x holds codes and x_stride counts bytes.
     * The strides of their scales count scales, and are taken as given unless both are 0, which
     * stands for row-major. A row stride of 1, and a column stride that is a multiple of 4, spare
     * the fp8_ formats a copy on a GPU. Under quantize_auto, a call that runs weight-only neither
     * reads nor writes any of these.
     */
    const void *x_scales; /* static: one float; prequantized: [tokens, blocks of k] */
    int64_t x_scale_row_stride, x_scale_column_stride;
    const float *x_tensor_scale;            /* nvfp4: one float above 0, or NULL for 1 */
    const float *intermediate_tensor_scale; /* the same, between moe's matmuls */
    /*
     * moe: NULL, or [tokens * top_k, intermediate] in the activation type. It receives the values
     * that are quantized between the matmuls, or infinity for one that is beyond F16. The rows of
     * skipped ids are unspecified.
     */
    void *intermediates;

    const void *saved; /* gradients: the other operand of the forward product, contiguous */

    /* residual: [tokens, n], which is added before y is rounded. It may be y itself. */
    const void *residual;
    int64_t residual_stride; /* 0 for n */
    /*
     * starts_norm also writes gained = y (gain + gain_offset), and sums of the squares of y. As x
     * and x_squares under finishes_norm, they stand for RMSNorm(y): each token's products are
     * divided by sqrt(sum(x_squares) / k + epsilon), before the bias.
     */
    const void *gain;       /* [n] */
    void *gained;           /* [tokens, n] */
    int64_t gained_stride;  /* 0 for n */
    float *y_squares;       /* [tokens, bq_square_count(n)] */
    const float *x_squares; /* [tokens, bq_square_count(k)] */
    float gain_offset;      /* 1 for Gemma's norm */
    float epsilon;          /* above 0 */
} bq_args;

#define BQ_SQUARED_COLUMNS 16 /* in each sum of squares */

static inline int64_t bq_square_count(int64_t columns)
{
    return (columns + BQ_SQUARED_COLUMNS - 1) / BQ_SQUARED_COLUMNS;
}

/* Never compiles, allocates device memory or synchronises, so it can be captured in a graph. */
BQ_API bq_status bq_op_run(const bq_op *op, const bq_args *args, bq_stream stream);

typedef enum bq_source {
    BQ_SOURCE_TABLE = 0,
    BQ_SOURCE_MODEL,    /* no table had a usable plan */
    BQ_SOURCE_FALLBACK, /* the plan for this token count declined the call */
    BQ_SOURCE_CALLER,   /* bound by bq_op_bind_plan */
} bq_source;

/* The strings live as long as the operation. */
typedef struct bq_choice {
    size_t size;
    bq_source source;
    bq_strategy strategy;
    const char *family, *params, *layout;
    const char *reason;
    int64_t min_tokens, max_tokens; /* of the range that the call falls in */
    size_t workspace_bytes;         /* that the call uses */
    bool quantized;                 /* whether it multiplies quantized activations */
} bq_choice;

/* Which plan a call gets, and why. Pointers left NULL count as well aligned. */
BQ_API bq_status bq_op_explain(const bq_op *op, const bq_args *args, bq_choice *choice);

#endif
