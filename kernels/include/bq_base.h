/*
 * The words that every other header uses: statuses, formats, problems and canonical tensors.
 *
 * A struct that starts with `size` or ends with `reserved` can gain members. Set `size` to sizeof
 * the struct and zero whatever you leave unset, as BQ_INIT does. libbq reads no further than
 * `size`, and a later member's zero always means the earlier behaviour. New members take the place
 * of `reserved`, so such a struct can be copied and returned by value. No other struct changes.
 */
#ifndef BQ_BASE_H
#define BQ_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define BQ_API extern "C" __attribute__((visibility("default")))
#else
#define BQ_API extern __attribute__((visibility("default")))
#endif

#define BQ_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* In C: bq_problem problem = BQ_INIT(bq_problem, .format = BQ_FORMAT_NVFP4, .n = 64, .k = 64); */
#define BQ_INIT(type, ...) ((type){ .size = sizeof(type), __VA_ARGS__ })

typedef enum bq_status {
    BQ_OK = 0,
    BQ_ERR_INPUT,       /* a bad argument, tensor, plan or file */
    BQ_ERR_UNSUPPORTED, /* well formed, but this device or plan cannot do it */
    BQ_ERR_NO_DEVICE,   /* no such device, driver or compiler */
    BQ_ERR_MEMORY,
    BQ_ERR_IO,
    BQ_ERR_COMPILE,
    BQ_ERR_DEVICE, /* the device reported a fault; it may be unusable until the process ends */
    BQ_ERR_MISS,   /* strict binding, and no table covers the problem */
} bq_status;

/* The cause of this thread's latest failure. Valid until the thread next calls libbq. */
BQ_API const char *bq_last_error(void);

typedef enum bq_operation {
    BQ_OP_DENSE = 0, /* y = x W^T + bias */
    BQ_OP_BATCHED,   /* each row names its expert */
    BQ_OP_GROUPED,   /* rows are sorted by expert */
    BQ_OP_GATHER,    /* each slot of rows names its expert and its part of x */
    BQ_OP_MOE,       /* the weighted sum of top_k experts, each two matmuls around a function */
    BQ_OP_EMBEDDING, /* each id names a row of W, which becomes a row of y */
    /* Of grouped. bq_training.h has their arguments. */
    BQ_OP_INPUT_GRADIENT,
    BQ_OP_WEIGHT_GRADIENT,
} bq_operation;

static inline bool bq_is_gradient(bq_operation op)
{
    return op == BQ_OP_INPUT_GRADIENT || op == BQ_OP_WEIGHT_GRADIENT;
}

/* Which of a gradient's operands are rounded to MXFP8. */
typedef enum bq_backward {
    BQ_BACKWARD_QUANTIZED = 0,  /* both, in blocks along the sum */
    BQ_BACKWARD_HIGH_PRECISION, /* neither */
    BQ_BACKWARD_DEQUANTIZED,    /* the saved one, as the forward product rounded it */
} bq_backward;

/* What is applied to a matmul's result, after the bias. With a gate, y = function(gate) * up. */
typedef enum bq_function {
    BQ_FUNCTION_NONE = 0,
    BQ_FUNCTION_SILU,
    BQ_FUNCTION_GELU,
    BQ_FUNCTION_GELU_TANH,
    BQ_FUNCTION_RELU,
    BQ_FUNCTION_RELU2, /* squared */
    /* gpt-oss's: g * sigmoid(alpha * g) * (clamp(up, -limit, limit) + 1), g = min(gate, limit) */
    BQ_FUNCTION_CLAMPED_SWIGLU,
} bq_function;

/* Which rows of W are the gate. */
typedef enum bq_gating {
    BQ_GATING_NONE = 0,
    BQ_GATING_STACKED,     /* the first half */
    BQ_GATING_INTERLEAVED, /* the even ones */
    BQ_GATING_SEPARATE,    /* the first half, as a tensor with scales of its own */
} bq_gating;

typedef enum bq_format {
    BQ_FORMAT_FP8_TENSOR = 0,
    BQ_FORMAT_FP8_CHANNEL,
    BQ_FORMAT_FP8_BLOCK,
    BQ_FORMAT_MXFP8,
    BQ_FORMAT_MXFP4,
    BQ_FORMAT_NVFP4,
    /* Integers: int is symmetric, and uint has zero points. A channel is a whole row. */
    BQ_FORMAT_INT4_G32 = 32,
    BQ_FORMAT_INT4_G64,
    BQ_FORMAT_INT4_G128,
    BQ_FORMAT_INT4_CHANNEL,
    BQ_FORMAT_INT8_G32,
    BQ_FORMAT_INT8_G64,
    BQ_FORMAT_INT8_G128,
    BQ_FORMAT_INT8_CHANNEL,
    BQ_FORMAT_UINT4_G32,
    BQ_FORMAT_UINT4_G64,
    BQ_FORMAT_UINT4_G128,
    BQ_FORMAT_UINT4_CHANNEL,
    BQ_FORMAT_UINT8_G32,
    BQ_FORMAT_UINT8_G64,
    BQ_FORMAT_UINT8_G128,
    BQ_FORMAT_UINT8_CHANNEL,
    BQ_FORMAT_FIRST_AFFINE = 2 << 8 | 32,
    BQ_FORMAT_LAST_AFFINE = 8 << 8 | 128,
} bq_format;

/* MLX's w = scale q + bias, where q has 2 to 6 or 8 bits, and a group 32, 64 or 128 columns. */
#define BQ_FORMAT_AFFINE(bits, group) ((bq_format)((bits) << 8 | (group)))

static inline bool bq_format_is_affine(bq_format format)
{
    return format >= BQ_FORMAT_FIRST_AFFINE;
}

/* The int, uint and affine formats. */
static inline bool bq_format_is_integer(bq_format format)
{
    return (format >= BQ_FORMAT_INT4_G32 && format <= BQ_FORMAT_UINT8_CHANNEL) ||
           bq_format_is_affine(format);
}

typedef enum bq_dtype {
    BQ_DTYPE_BF16 = 0,
    BQ_DTYPE_F16,
    BQ_DTYPE_F32,
} bq_dtype;

/* Where the scales of quantized activations come from. bq_activations.h has the rules. */
typedef enum bq_scaling {
    BQ_SCALING_DYNAMIC = 0,  /* from each block of x */
    BQ_SCALING_STATIC,       /* the caller gives one float for all; the fp8_ formats only */
    BQ_SCALING_PREQUANTIZED, /* x holds codes, and the caller gives their scales */
} bq_scaling;

/* What activations are quantized to. The others are for weights of 4 bits, and give W4A8. */
typedef enum bq_x_format {
    BQ_X_FORMAT_WEIGHTS = 0, /* the weights' own */
    BQ_X_FORMAT_FP8_TENSOR = 1 + BQ_FORMAT_FP8_TENSOR,
    BQ_X_FORMAT_FP8_CHANNEL,
    BQ_X_FORMAT_FP8_BLOCK,
    BQ_X_FORMAT_MXFP8,
} bq_x_format;

typedef enum bq_strategy {
    BQ_STRATEGY_INLINE = 0, /* scales are applied inside the matmul */
    BQ_STRATEGY_DEQUANT,    /* decode to the workspace, then a plain GEMM */
    BQ_STRATEGY_NATIVE,     /* the hardware or a vendor library takes block scales */
    BQ_STRATEGY_RESIDENT,   /* a plain GEMM on decoded weights: a yardstick, never chosen */
} bq_strategy;

/*
 * Names as configs, tables and databases spell them. Values count up from 0; NULL past the last.
 * The integer formats, "int4_g128", "affine4_g64" and their like, lie apart from that count.
 */
BQ_API const char *bq_operation_name(int operation);
BQ_API const char *bq_format_name(int format);
BQ_API const char *bq_dtype_name(int dtype);
BQ_API const char *bq_strategy_name(int strategy);
BQ_API const char *bq_function_name(int function);
BQ_API const char *bq_gating_name(int gating);
BQ_API const char *bq_scaling_name(int scaling);
BQ_API const char *bq_backward_name(int backward);

BQ_API bq_status bq_format_find(const char *name, bq_format *format);
BQ_API size_t bq_dtype_bytes(bq_dtype dtype);

/* What to compute, apart from the token count. Sizes that the operation does not have are 0. */
typedef struct bq_problem {
    size_t size;
    bq_operation op;
    bq_format format;
    bq_dtype activation; /* of x, y and the bias */
    int64_t n;           /* rows of W: outputs per token, or twice that with a gate */
    int64_t k;           /* columns of W: inputs per token */
    int64_t experts;     /* for all but dense and embedding */
    int64_t top_k, hidden, intermediate; /* for moe, which has no n or k */
    bq_function function;                /* for moe, between its matmuls */
    bq_gating gating;
    bool f32_output;           /* y is float, whatever the activation type */
    bool quantize_activations; /* to activation_format: W8A8, W4A4 or W4A8 */
    bq_scaling scaling;        /* of x; between moe's matmuls it is always dynamic */
    /* For the gradients: */
    bq_backward backward_override;
    /*
     * `quantize_activations: auto`: each token count gets the faster form, quantized or
     * weight-only. It implies quantize_activations, and takes the same arguments.
     */
    bool quantize_auto;
    bq_x_format activation_format;
    /* For dense: what stands between a layer's matmuls. bq_args has their operands. */
    bool residual;        /* is added to y */
    bool starts_norm;     /* of y: RMSNorm, but for each token's factor */
    bool finishes_norm;   /* of x, which such a problem left: applies that factor */
    bool batch_invariant; /* a row's bits depend on nothing else in its call */
    uint32_t reserved[12];
} bq_problem;

/* The format of a problem's quantized activations. */
static inline bq_format bq_activation_format(const bq_problem *problem)
{
    return problem->activation_format ? (bq_format)(problem->activation_format - 1)
                                      : problem->format;
}

#define BQ_MAX_EXTENT ((int64_t)1 << 30) /* the most that n, k or a token count can be */
#define BQ_MAX_EXPERTS 65536             /* and top_k */

BQ_API bq_status bq_problem_check(const bq_problem *problem);

/*
 * A problem's canonical JSON: one line, sorted keys, no spaces. It identifies the problem in
 * tables, databases and miss logs. A reader gives absent keys their defaults.
 */
#define BQ_JSON_BYTES 1024
BQ_API bq_status bq_problem_to_json(const bq_problem *problem, char json[BQ_JSON_BYTES]);
BQ_API bq_status bq_problem_from_json(const char *json, bq_problem *problem);

/*
 * Canonical weights: row-major W[n, k] with plain, unswizzled scales. The tensor owns nothing.
 *
 *     format        codes                  scales
 *     fp8_tensor    E4M3 [n, k]            float [1]
 *     fp8_channel   E4M3 [n, k]            float [n]
 *     fp8_block     E4M3 [n, k]            float [ceil(n / 128), ceil(k / 128)]
 *     mxfp8         E4M3 [n, k]            E8M0 [n, k / 32]
 *     mxfp4         E2M1 [n, k / 2]        E8M0 [n, k / 32]
 *     nvfp4         E2M1 [n, k / 2]        E4M3 [n, k / 16], times tensor_scale
 *     int           bytes [n, k bits / 8]  float [n, k / group]: w = scale (q - 2^(bits - 1))
 *     uint          bytes [n, k bits / 8]  float [n, k / group, 2]: w = scale (q - zero point)
 *     affine        bytes [n, k bits / 8]  float [n, k / group, 2]: a scale, then a bias
 *
 * Codes are a stream of bits, lowest first: of two in a byte, the even column is the low nibble.
 */
typedef struct bq_tensor {
    size_t size;
    bq_format format;
    bool on_device; /* codes and scales are device pointers */
    int64_t n, k;
    void *codes;
    void *scales;
    float tensor_scale; /* nvfp4 only */
    uint32_t reserved[9];
} bq_tensor;

#endif
