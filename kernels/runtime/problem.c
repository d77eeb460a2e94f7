/*
 * Problems: their names, checks and canonical JSON.
 *
 * The JSON is a problem's identity in files that outlive this library, so a new member must change
 * no existing identity: its key is written only where it is not at its default.
 */
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "format/blocks.h"
#include "runtime/json.h"
#include "runtime/runtime.h"

static const char *name_among(const char *const *names, size_t count, int value)
{
    return (size_t)value < count ? names[value] : NULL;
}

const char *bq_operation_name(int operation)
{
    static const char *const names[] = {
        "dense", "batched",   "grouped",        "gather",
        "moe",   "embedding", "input_gradient", "weight_gradient"
    };
    return name_among(names, BQ_COUNT(names), operation);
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

size_t bq_dtype_bytes(bq_dtype dtype)
{
    static const size_t bytes[] = { 2, 2, 4 };
    return (size_t)dtype < BQ_COUNT(bytes) ? bytes[dtype] : 0;
}

typedef enum field_type { NAME, EXTENT, FLAG } field_type;

/* Sets of operations. */
enum {
    MOE = BQ_RUNS_MOE,
    EXPERTS = BQ_RUNS_BATCHED | BQ_RUNS_GROUPED | BQ_RUNS_GATHER | BQ_RUNS_GRADIENTS | MOE,
    MATRICES = ~MOE,
};

typedef struct field {
    const char *key;
    size_t offset;
    const char *(*name)(int value);
    int64_t most; /* of an extent */
    field_type type;
    unsigned operations; /* that have the extent */
    bool optional;       /* left out of the JSON at its default */
} field;

#define MEMBER(member) .key = #member, .offset = offsetof(bq_problem, member)

/* Sorted by key. */
static const field fields[] = {
    { MEMBER(activation), .type = NAME, .name = bq_dtype_name },
    { MEMBER(backward_override), .type = NAME, .name = bq_backward_name, .optional = true },
    { MEMBER(experts), .type = EXTENT, .most = BQ_MAX_EXPERTS, .operations = EXPERTS },
    { MEMBER(f32_output), .type = FLAG, .optional = true },
    { MEMBER(format), .type = NAME, .name = bq_format_name },
    { MEMBER(function), .type = NAME, .name = bq_function_name, .optional = true },
    { MEMBER(gating), .type = NAME, .name = bq_gating_name, .optional = true },
    { MEMBER(hidden), .type = EXTENT, .most = BQ_MAX_EXTENT, .operations = MOE },
    { MEMBER(intermediate), .type = EXTENT, .most = BQ_MAX_EXTENT / 2, .operations = MOE },
    { MEMBER(k), .type = EXTENT, .most = BQ_MAX_EXTENT, .operations = MATRICES },
    { MEMBER(n), .type = EXTENT, .most = BQ_MAX_EXTENT, .operations = MATRICES },
    { MEMBER(op), .type = NAME, .name = bq_operation_name },
    { MEMBER(quantize_activations), .type = FLAG },
    { MEMBER(scaling), .type = NAME, .name = bq_scaling_name, .optional = true },
    { MEMBER(top_k), .type = EXTENT, .most = BQ_MAX_EXPERTS, .operations = MOE },
};

_Static_assert(sizeof(bq_format) == sizeof(int), "a NAME field is read as an int");

static int64_t get(const bq_problem *problem, const field *which)
{
    const void *member = (const char *)problem + which->offset;
    if (which->type == NAME)
        return *(const int *)member;
    if (which->type == FLAG)
        return *(const bool *)member;
    return *(const int64_t *)member;
}

bool bq_problem_equal(const bq_problem *a, const bq_problem *b)
{
    for (size_t i = 0; i < BQ_COUNT(fields); i++)
        if (get(a, &fields[i]) != get(b, &fields[i]))
            return false;
    return true;
}

static bq_status check_extent(const bq_problem *problem, const field *which)
{
    int64_t value = get(problem, which);
    bool has_it = which->operations >> problem->op & 1;
    if (!has_it && value)
        return bq_fail(BQ_ERR_INPUT, "%s can only be 0 for %s", which->key,
                       bq_operation_name((int)problem->op));
    if (has_it && (value < 1 || value > which->most))
        return bq_fail(BQ_ERR_INPUT, "%s is %" PRId64 "; expected 1 to %" PRId64, which->key, value,
                       which->most);
    return BQ_OK;
}

static bq_status check_columns(bq_format format, const char *key, int64_t columns)
{
    int64_t multiple = bq_format_describe(format)->k_multiple;
    if (columns % multiple)
        return bq_fail(BQ_ERR_INPUT, "%s is %" PRId64 "; %s needs a multiple of %" PRId64, key,
                       columns, bq_format_name((int)format), multiple);
    return BQ_OK;
}

static bq_status check_epilogue(const bq_problem *problem)
{
    if (problem->op == BQ_OP_EMBEDDING && (problem->function || problem->gating))
        return bq_fail(BQ_ERR_INPUT, "embedding takes no function and no gating");
    if (!problem->function && (problem->gating || problem->op == BQ_OP_MOE))
        return bq_fail(BQ_ERR_INPUT, "function is none; %s needs one, such as silu",
                       problem->op == BQ_OP_MOE ? "moe" : "a gate");
    if (problem->function == BQ_FUNCTION_CLAMPED_SWIGLU && !problem->gating)
        return bq_fail(BQ_ERR_INPUT, "gating is none; clamped_swiglu needs a gate");
    if (problem->gating && problem->n % 2)
        return bq_fail(BQ_ERR_INPUT, "n is %" PRId64 "; gate and up need an even number of rows",
                       problem->n);
    return BQ_OK;
}

static bq_status check_quantizing(const bq_problem *problem)
{
    if (!problem->quantize_activations)
        return problem->scaling
                   ? bq_fail(BQ_ERR_INPUT, "scaling is %s; that needs quantize_activations",
                             bq_scaling_name((int)problem->scaling))
                   : BQ_OK;
    if (problem->op == BQ_OP_EMBEDDING)
        return bq_fail(BQ_ERR_INPUT, "embedding has no activations to quantize");
    return bq_scaling_check(problem->format, problem->scaling);
}

static bq_status check_gradient(const bq_problem *problem)
{
    const char *op = bq_operation_name((int)problem->op);
    if (!bq_is_gradient(problem->op))
        return problem->backward_override
                   ? bq_fail(BQ_ERR_INPUT, "backward_override is for gradients, and op is %s", op)
                   : BQ_OK;
    if (problem->format != BQ_FORMAT_MXFP8 || problem->activation != BQ_DTYPE_BF16)
        return bq_fail(BQ_ERR_INPUT, "%s needs format mxfp8 and activation bf16", op);
    if (problem->function || problem->gating)
        return bq_fail(BQ_ERR_INPUT, "%s takes no function and no gating", op);
    if (problem->quantize_activations)
        return bq_fail(BQ_ERR_INPUT, "%s takes backward_override, not quantize_activations", op);
    if (problem->experts * problem->n > BQ_MAX_EXTENT)
        return bq_fail(BQ_ERR_INPUT, "experts times n is over the limit of %" PRId64,
                       BQ_MAX_EXTENT);
    return BQ_OK;
}

/* Floats in give floats out, so f32_output is then cleared: one problem has one identity. */
static bq_status check(bq_problem *problem)
{
    const field *end = fields + BQ_COUNT(fields);
    for (const field *each = fields; each < end; each++)
        if (each->type == NAME && !each->name((int)get(problem, each)))
            return bq_fail(BQ_ERR_INPUT, "there is no %s %" PRId64, each->key, get(problem, each));
    for (const field *each = fields; each < end; each++)
        if (each->type == EXTENT)
            BQ_TRY(check_extent(problem, each));
    BQ_TRY(check_columns(problem->format, "k", problem->k));
    BQ_TRY(check_columns(problem->format, "hidden", problem->hidden));
    BQ_TRY(check_columns(problem->format, "intermediate", problem->intermediate));
    problem->f32_output &= problem->activation != BQ_DTYPE_F32;
    BQ_TRY(check_gradient(problem));
    BQ_TRY(check_quantizing(problem));
    return check_epilogue(problem);
}

bq_status bq_problem_read(const bq_problem *theirs, bq_problem *problem)
{
    BQ_TRY(bq_struct_read("bq_problem", theirs, problem, sizeof *problem));
    BQ_TRY(bq_check_reserved("bq_problem", problem->reserved, BQ_COUNT(problem->reserved)));
    return check(problem);
}

bq_status bq_problem_check(const bq_problem *problem)
{
    bq_problem ours;
    return bq_problem_read(problem, &ours);
}

bq_status bq_problem_to_json(const bq_problem *problem, char json[BQ_JSON_BYTES])
{
    BQ_REQUIRE(json);
    json[0] = '\0';
    bq_problem ours;
    BQ_TRY(bq_problem_read(problem, &ours));
    size_t used = 0;
    for (size_t i = 0; i < BQ_COUNT(fields); i++) {
        const field *each = &fields[i];
        char value[32];
        if (each->optional && !get(&ours, each))
            continue;
        if (each->type == NAME)
            snprintf(value, sizeof value, "\"%s\"", each->name((int)get(&ours, each)));
        else if (each->type == EXTENT)
            snprintf(value, sizeof value, "%" PRId64, get(&ours, each));
        else
            snprintf(value, sizeof value, "%s", get(&ours, each) ? "true" : "false");
        used += (size_t)snprintf(json + used, BQ_JSON_BYTES - used, "%c\"%s\":%s%s", i ? ',' : '{',
                                 each->key, value, i + 1 < BQ_COUNT(fields) ? "" : "}");
    }
    return BQ_OK;
}

static bq_status parse_name(const field *which, const json_t *value, int *member)
{
    if (!json_is_string(value))
        return bq_fail(BQ_ERR_INPUT, "%s must be a string", which->key);
    if (which->name == bq_format_name) /* not all of whose values are counted below */
        return bq_format_find(json_string_value(value), (bq_format *)member) == BQ_OK
                   ? BQ_OK
                   : BQ_ERR_UNSUPPORTED;
    char known[256] = "";
    for (int i = 0; which->name(i); i++) {
        if (strcmp(which->name(i), json_string_value(value)) == 0) {
            *member = i;
            return BQ_OK;
        }
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", which->name(i));
    }
    return bq_fail(BQ_ERR_UNSUPPORTED, "%s is \"%s\"; expected one of %s", which->key,
                   json_string_value(value), known);
}

static bq_status parse_field(const field *which, const json_t *value, bq_problem *problem)
{
    void *member = (char *)problem + which->offset;
    if (which->type == NAME)
        return parse_name(which, value, member);
    bool flag = which->type != EXTENT;
    if (flag ? !json_is_boolean(value) : !json_is_integer(value))
        return bq_fail(BQ_ERR_INPUT, "%s must be %s", which->key,
                       flag ? "true or false" : "an integer");
    if (which->type == EXTENT)
        *(int64_t *)member = json_integer_value(value);
    else
        *(bool *)member = json_is_true(value);
    return BQ_OK;
}

static bq_status parse_member(const char *key, const json_t *value, bq_problem *problem)
{
    for (size_t i = 0; i < BQ_COUNT(fields); i++)
        if (strcmp(fields[i].key, key) == 0)
            return parse_field(&fields[i], value, problem);
    if (strcmp(key, "routing") == 0) /* a tuner's note of how it was timed */
        return BQ_OK;
    return bq_fail(BQ_ERR_UNSUPPORTED, "a problem has no key \"%s\"", key);
}

static bq_status parse_object(json_t *object, bq_problem *problem)
{
    if (!json_is_object(object))
        return bq_fail(BQ_ERR_INPUT, "a problem must be a JSON object");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value)
    {
        BQ_TRY(parse_member(key, value, problem));
    }
    return check(problem);
}

bq_status bq_problem_parse(const char *json, bq_problem *problem)
{
    *problem = BQ_INIT(bq_problem, .op = BQ_OP_DENSE);
    json_error_t error;
    json_t *object = NULL;
    BQ_TRY(bq_json_parse(json, strlen(json), JSON_REJECT_DUPLICATES, &object, &error));
    if (!object)
        return bq_fail(BQ_ERR_INPUT, "the problem is not JSON: %s", error.text);
    bq_status status = parse_object(object, problem);
    json_decref(object);
    return status;
}

bq_status bq_problem_from_json(const char *json, bq_problem *problem)
{
    BQ_REQUIRE(json);
    bq_problem ours;
    bq_status status = bq_problem_parse(json, &ours);
    if (status != BQ_OK)
        return status == BQ_ERR_MEMORY ? status : BQ_ERR_INPUT;
    return bq_struct_write("bq_problem", &ours, sizeof ours, problem);
}
