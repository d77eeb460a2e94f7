/* Formats, operations and the fields of a problem, as the rows that all other code reads. */
#ifndef BQ_ROWS_H
#define BQ_ROWS_H

#include "bq_experts.h"

/* What a code stands for, before its scale. Codes from 0 to the largest ascend. */
typedef struct bq_element {
    const char *name;    /* as device code spells it */
    const float *values; /* of each code; NULL in the integer formats */
    uint8_t (*encode)(float value);
    int largest_code, mantissa_bits;
    float usual_deviation; /* of trained weights, once each block fills the range */
    /* Optional. Encodes values / divisor, whose sizes stop at `limit`, faster. */
    void (*encode_run)(const float *values, int64_t count, float divisor, float limit,
                       uint8_t *codes);
} bq_element;

typedef struct bq_format_row {
    bq_format format;
    const char *name;
    const bq_element *element;
    bq_format_info info;
    bool tensor_scale; /* multiplies every block's scale */
    bool activations;  /* can be quantized to it too */
} bq_format_row;

BQ_API const bq_format_row *bq_format_row_of(bq_format format); /* NULL if there is none */

typedef enum bq_field_type {
    BQ_FIELD_NAME, /* an enumeration */
    BQ_FIELD_SIZE, /* an int64_t, which is 0 unless the operation lists it */
    BQ_FIELD_FLAG,
} bq_field_type;

/* A member of bq_problem. Its key is the same in JSON, configs, columns and Python. */
typedef struct bq_field {
    const char *key;
    size_t offset;
    bq_field_type type;
    const char *(*name)(int value);
    int64_t most; /* of a size */
    bool always;  /* in the JSON. No new field can be, as that would rename every stored problem. */
    bool by_runs; /* bq_family.runs declares it. Otherwise only bq_family.fields does. */
    /* Optional. Whether its zero is a choice here, and so worth showing. */
    bool (*applies)(const bq_problem *problem);
    /* Optional. Outside C and canonical JSON it has no key, but is this key's value `auto`. */
    const char *auto_of;
    /* Optional. What it does, where it is set, to each of the reference's answers. */
    void (*amend)(const bq_problem *problem, bq_answer *answer);
} bq_field;

enum { BQ_MOST_FIELDS = 32, BQ_MOST_SIZES = 4 };

BQ_API const bq_field *bq_field_at(size_t index); /* NULL past the end */
BQ_API const bq_field *bq_field_find(const char *key);
BQ_API int64_t bq_field_get(const bq_field *field, const bq_problem *problem);
BQ_API void bq_field_set(const bq_field *field, bq_problem *problem, int64_t value);
BQ_API const bq_field *bq_field_auto(const bq_field *field); /* which is its `auto`, or NULL */
BQ_API bool bq_problem_equal(const bq_problem *a, const bq_problem *b);

static inline bool bq_field_applies(const bq_field *field, const bq_problem *problem)
{
    return field->applies ? field->applies(problem) : bq_field_get(field, problem) != 0;
}

static inline bool bq_field_is_auto(const bq_field *field, const bq_problem *problem)
{
    return bq_field_auto(field) && bq_field_get(bq_field_auto(field), problem);
}

/* Members of bq_args, as bits. */
enum {
    BQ_ARG_X = 1 << 0,
    BQ_ARG_BIAS = 1 << 1,
    BQ_ARG_IDS = 1 << 2,
    BQ_ARG_OFFSETS = 1 << 3,
    BQ_ARG_SAVED = 1 << 4,
    BQ_ARG_ROUTING_WEIGHTS = 1 << 5,
    BQ_ARG_DOWN_BIAS = 1 << 6,
    BQ_ARG_SLOTS = 1 << 7, /* x_ids, slot_rows and x_slots */
};

/* How a row of x finds its expert. */
typedef enum bq_routed_by { BQ_UNROUTED, BQ_BY_IDS, BQ_BY_OFFSETS } bq_routed_by;

/* What a roofline needs. */
typedef struct bq_work {
    double flops_per_token, bytes_per_token, weight_bytes;
} bq_work;

struct bq_share;

typedef struct bq_operation_row {
    const char *name;
    struct {
        const char *key;
        int64_t example;
    } sizes[BQ_MOST_SIZES + 1]; /* the last one is a count of columns */
    unsigned needs, allows;     /* its operands */
    bq_routed_by routing;
    int matmuls; /* in a row; each adds bq_error_bound */
    bq_geometry (*geometry)(const bq_problem *problem);
    /* The float64 answers for rows of x that share an expert. */
    bq_status (*reference)(const struct bq_share *share, bq_answer *answers);

    /* The rest are optional. */
    bq_status (*check)(const bq_problem *problem);
    /* Corrects what follows from reading x, every part and y once. */
    void (*work)(const bq_problem *problem, bq_work *work);
    bq_function function; /* that a config assumes, with this gating */
    bq_gating gating;
} bq_operation_row;

BQ_API const bq_operation_row *bq_operation_describe(bq_operation op); /* NULL if there is none */
BQ_API bq_work bq_problem_work(const bq_problem *problem);

static inline bool bq_takes(const bq_problem *problem, unsigned operand)
{
    const bq_operation_row *row = bq_operation_describe(problem->op);
    return (row->needs | row->allows) & operand;
}

static inline bool bq_problem_fuses(const bq_problem *problem)
{
    return problem->residual || problem->starts_norm || problem->finishes_norm;
}

static inline bq_problem bq_problem_unfused(const bq_problem *problem)
{
    bq_problem bare = *problem;
    bare.residual = bare.starts_norm = bare.finishes_norm = false;
    return bare;
}

/* How many values of `gained` and `y_squares` are not exactly what y gives. All on the host. */
BQ_API int64_t bq_norm_faults(const bq_problem *problem, const bq_args *args);

/* Whether values pass between two matmuls. */
static inline bool bq_has_intermediates(const bq_problem *problem)
{
    return bq_operation_describe(problem->op)->matmuls == 2;
}

/* What one expert of moe does before its down projection, as a dense problem of its first parts. */
BQ_API bq_problem bq_problem_first_stage(const bq_problem *problem);
/* bq_reference_call, as if every row of x went to one expert alone, with a routing weight of 1. */
BQ_API bq_status bq_reference_expert(const bq_problem *problem, const bq_tensor *const *parts,
                                     size_t count, const bq_args *args, int64_t expert,
                                     bq_answer *answers);
/* bq_plain_judging of a call's dense y, with the problem's bounds. */
BQ_API bq_judging bq_problem_judging(const bq_problem *problem, const void *y,
                                     const bq_answer *answers, int64_t tokens);

#endif
