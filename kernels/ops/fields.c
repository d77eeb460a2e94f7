/* The fields of a problem as rows, and the names of their values. */
#include <string.h>

#include "ops/ops.h"

static const char *name_among(const char *const *names, size_t count, int value)
{
    return (size_t)value < count ? names[value] : NULL;
}

const char *bq_dtype_name(int dtype)
{
    static const char *const names[] = { "bf16", "f16", "f32" };
    return name_among(names, BQ_COUNT(names), dtype);
}

const char *bq_strategy_name(int strategy)
{
    static const char *const names[] = { "inline", "dequant", "native", "resident" };
    return name_among(names, BQ_COUNT(names), strategy);
}

const char *bq_function_name(int function)
{
    static const char *const names[] = { "none", "silu",  "gelu",          "gelu_tanh",
                                         "relu", "relu2", "clamped_swiglu" };
    return name_among(names, BQ_COUNT(names), function);
}

const char *bq_gating_name(int gating)
{
    static const char *const names[] = { "none", "stacked", "interleaved", "separate" };
    return name_among(names, BQ_COUNT(names), gating);
}

const char *bq_scaling_name(int scaling)
{
    static const char *const names[] = { "dynamic", "static", "prequantized" };
    return name_among(names, BQ_COUNT(names), scaling);
}

const char *bq_backward_name(int backward)
{
    static const char *const names[] = { "quantized", "high_precision", "dequantized" };
    return name_among(names, BQ_COUNT(names), backward);
}

static const char *x_format_name(int format)
{
    return format < 0 || format > BQ_X_FORMAT_MXFP8 ? NULL
           : format                                 ? bq_format_name(format - 1)
                                                    : "weights";
}

size_t bq_dtype_bytes(bq_dtype dtype)
{
    static const size_t bytes[] = { 2, 2, 4 };
    return (size_t)dtype < BQ_COUNT(bytes) ? bytes[dtype] : 0;
}

static bool has_backward(const bq_problem *problem)
{
    return bq_is_gradient(problem->op);
}

static bool has_scaling(const bq_problem *problem)
{
    return problem->quantize_activations;
}

#define MEMBER(member, kind) #member, offsetof(bq_problem, member), .type = BQ_FIELD_##kind

/* In the order of labels and columns. */
static const bq_field fields[] = {
    { MEMBER(op, NAME), bq_operation_name, .always = true, .by_runs = true },
    { MEMBER(format, NAME), bq_format_name, .always = true, .by_runs = true },
    { MEMBER(activation, NAME), bq_dtype_name, .always = true, .by_runs = true },
    { MEMBER(experts, SIZE), .most = BQ_MAX_EXPERTS, .always = true, .by_runs = true },
    { MEMBER(top_k, SIZE), .most = BQ_MAX_EXPERTS, .always = true, .by_runs = true },
    { MEMBER(hidden, SIZE), .most = BQ_MAX_EXTENT, .always = true, .by_runs = true },
    { MEMBER(intermediate, SIZE), .most = BQ_MAX_EXTENT / 2, .always = true, .by_runs = true },
    { MEMBER(n, SIZE), .most = BQ_MAX_EXTENT, .always = true, .by_runs = true },
    { MEMBER(k, SIZE), .most = BQ_MAX_EXTENT, .always = true, .by_runs = true },
    { MEMBER(function, NAME), bq_function_name, .by_runs = true },
    { MEMBER(gating, NAME), bq_gating_name, .by_runs = true },
    { MEMBER(f32_output, FLAG), .by_runs = true },
    { MEMBER(backward_override, NAME), bq_backward_name, .by_runs = true, .applies = has_backward },
    { MEMBER(quantize_activations, FLAG), .always = true, .by_runs = true },
    { MEMBER(scaling, NAME), bq_scaling_name, .by_runs = true, .applies = has_scaling },
    /* Release 0.1.0 skips a table's entry with a new key, but refuses a flag that is a string. */
    { MEMBER(quantize_auto, FLAG), .by_runs = true, .auto_of = "quantize_activations" },
    { MEMBER(activation_format, NAME), x_format_name },
    { MEMBER(residual, FLAG) },
    { MEMBER(starts_norm, FLAG) },
    { MEMBER(finishes_norm, FLAG) },
    { MEMBER(batch_invariant, FLAG), .by_runs = true }, /* a family's `order` declares it */
};

_Static_assert(BQ_COUNT(fields) <= BQ_MOST_FIELDS, "callers have room for every field");
_Static_assert(sizeof(bq_format) == sizeof(int), "an enumeration is read as an int");

const bq_field *bq_field_at(size_t index)
{
    return index < BQ_COUNT(fields) ? &fields[index] : NULL;
}

const bq_field *bq_field_find(const char *key)
{
    for (size_t i = 0; i < BQ_COUNT(fields); i++)
        if (strcmp(fields[i].key, key) == 0)
            return &fields[i];
    return NULL;
}

const bq_field *bq_field_auto(const bq_field *field)
{
    for (size_t i = 0; i < BQ_COUNT(fields); i++)
        if (fields[i].auto_of && strcmp(fields[i].auto_of, field->key) == 0)
            return &fields[i];
    return NULL;
}

int64_t bq_field_get(const bq_field *field, const bq_problem *problem)
{
    const void *member = (const char *)problem + field->offset;
    if (field->type == BQ_FIELD_NAME)
        return *(const int *)member;
    return field->type == BQ_FIELD_FLAG ? *(const bool *)member : *(const int64_t *)member;
}

void bq_field_set(const bq_field *field, bq_problem *problem, int64_t value)
{
    void *member = (char *)problem + field->offset;
    if (field->type == BQ_FIELD_NAME)
        *(int *)member = (int)value;
    else if (field->type == BQ_FIELD_FLAG)
        *(bool *)member = value;
    else
        *(int64_t *)member = value;
}

bool bq_problem_equal(const bq_problem *a, const bq_problem *b)
{
    for (size_t i = 0; i < BQ_COUNT(fields); i++)
        if (bq_field_get(&fields[i], a) != bq_field_get(&fields[i], b))
            return false;
    return true;
}

const char *const bq_any_fusion[] = { "residual", "starts_norm", "finishes_norm", NULL };
const char *const bq_any_activation_format_or_fusion[] = { "activation_format", "residual",
                                                           "starts_norm", "finishes_norm", NULL };

const bq_field *bq_undeclared_field(const bq_problem *problem, const char *const *declared)
{
    for (const bq_field *field = fields; field < fields + BQ_COUNT(fields); field++) {
        bool known = field->by_runs || !bq_field_get(field, problem);
        for (size_t i = 0; !known && declared && declared[i]; i++)
            known = strcmp(declared[i], field->key) == 0;
        if (!known)
            return field;
    }
    return NULL;
}
