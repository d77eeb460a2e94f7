/*
 * Problems: their checks and canonical JSON.
 *
 * The JSON is a problem's identity in files that outlive this library, so a new member must change
 * no existing identity: its key is written only where it is not at its default.
 */
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "ops/ops.h"

static bq_status check_size(const bq_problem *problem, const bq_field *field)
{
    const bq_operation_row *row = bq_operation_describe(problem->op);
    int64_t value = bq_field_get(field, problem);
    bool has_it = false;
    for (size_t i = 0; row->sizes[i].key; i++)
        has_it |= strcmp(row->sizes[i].key, field->key) == 0;
    if (!has_it && value)
        return bq_fail(BQ_ERR_INPUT, "%s can only be 0 for %s", field->key, row->name);
    if (has_it && (value < 1 || value > field->most))
        return bq_fail(BQ_ERR_INPUT, "%s is %" PRId64 "; expected 1 to %" PRId64, field->key, value,
                       field->most);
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
    if (!problem->function && problem->gating)
        return bq_fail(BQ_ERR_INPUT, "function is none; a gate needs one, such as silu");
    if (problem->function == BQ_FUNCTION_CLAMPED_SWIGLU && !problem->gating)
        return bq_fail(BQ_ERR_INPUT, "gating is none; clamped_swiglu needs a gate");
    if (problem->gating && problem->n % 2)
        return bq_fail(BQ_ERR_INPUT, "n is %" PRId64 "; gate and up need an even number of rows",
                       problem->n);
    return BQ_OK;
}

static bq_status check_widths(const bq_problem *problem, bq_format format)
{
    BQ_TRY(check_columns(format, "k", problem->k));
    BQ_TRY(check_columns(format, "hidden", problem->hidden));
    return check_columns(format, "intermediate", problem->intermediate);
}

static bq_status check_activation_format(const bq_problem *problem)
{
    const char *name = bq_format_name((int)bq_activation_format(problem));
    if (!problem->quantize_activations)
        return bq_fail(BQ_ERR_INPUT, "activation_format is %s; that needs quantize_activations",
                       name);
    if (bq_format_describe(problem->format)->code_bits != 4)
        return bq_fail(BQ_ERR_INPUT, "activation_format is %s; that needs 4-bit weights, not %s",
                       name, bq_format_name((int)problem->format));
    return check_widths(problem, bq_activation_format(problem));
}

static bq_status check_quantizing(const bq_problem *problem)
{
    if (problem->activation_format)
        BQ_TRY(check_activation_format(problem));
    if (!problem->quantize_activations)
        return problem->scaling
                   ? bq_fail(BQ_ERR_INPUT, "scaling is %s; that needs quantize_activations",
                             bq_scaling_name((int)problem->scaling))
                   : BQ_OK;
    if (problem->quantize_auto && problem->scaling == BQ_SCALING_PREQUANTIZED)
        return bq_fail(BQ_ERR_INPUT, "scaling is prequantized, which has no weight-only form; "
                                     "quantize_activations: auto needs dynamic or static");
    return bq_scaling_check(bq_activation_format(problem), problem->scaling);
}

/* One problem has one identity: floats in clear f32_output, and `auto` sets what it implies. */
static bq_status check(bq_problem *problem)
{
    const bq_field *field;
    for (size_t i = 0; (field = bq_field_at(i)); i++) { /* op is first */
        int64_t value = bq_field_get(field, problem);
        if (field->name && !field->name((int)value))
            return bq_fail(BQ_ERR_INPUT, "there is no %s %" PRId64, field->key, value);
        if (field->type == BQ_FIELD_SIZE)
            BQ_TRY(check_size(problem, field));
    }
    BQ_TRY(check_widths(problem, problem->format));
    if (bq_activation_format(problem) == problem->format)
        problem->activation_format = BQ_X_FORMAT_WEIGHTS;
    problem->f32_output &= problem->activation != BQ_DTYPE_F32;
    problem->quantize_activations |= problem->quantize_auto;
    const bq_operation_row *row = bq_operation_describe(problem->op);
    if (problem->backward_override && !bq_is_gradient(problem->op))
        return bq_fail(BQ_ERR_INPUT, "backward_override is for gradients, and op is %s", row->name);
    if (problem->batch_invariant && (bq_is_gradient(problem->op) || !row->matmuls))
        return bq_fail(BQ_ERR_INPUT, "batch_invariant is for forward products, and op is %s",
                       row->name);
    if (row->check)
        BQ_TRY(row->check(problem));
    BQ_TRY(check_quantizing(problem));
    BQ_TRY(bq_fusion_check(problem));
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

static int by_key(const void *left, const void *right)
{
    return strcmp(((const bq_field *)left)->key, ((const bq_field *)right)->key);
}

bq_status bq_problem_to_json(const bq_problem *problem, char json[BQ_JSON_BYTES])
{
    BQ_REQUIRE(json);
    json[0] = '\0';
    bq_problem ours;
    BQ_TRY(bq_problem_read(problem, &ours));
    bq_field written[BQ_MOST_FIELDS];
    size_t count = 0, used = 0;
    for (size_t i = 0; bq_field_at(i); i++)
        if (bq_field_at(i)->always || bq_field_get(bq_field_at(i), &ours))
            written[count++] = *bq_field_at(i);
    qsort(written, count, sizeof *written, by_key);
    for (size_t i = 0; i < count; i++) {
        const bq_field *field = &written[i];
        int64_t value = bq_field_get(field, &ours);
        char text[64];
        if (field->type == BQ_FIELD_NAME)
            snprintf(text, sizeof text, "\"%s\"", field->name((int)value));
        else if (field->type == BQ_FIELD_SIZE)
            snprintf(text, sizeof text, "%" PRId64, value);
        else
            snprintf(text, sizeof text, "%s", value ? "true" : "false");
        used += (size_t)snprintf(json + used, BQ_JSON_BYTES - used, "%c\"%s\":%s%s", i ? ',' : '{',
                                 field->key, text, i + 1 < count ? "" : "}");
    }
    return BQ_OK;
}

static bq_status parse_name(const bq_field *which, const json_t *value, int *member)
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

static bq_status parse_field(const bq_field *which, const json_t *value, bq_problem *problem)
{
    if (which->type == BQ_FIELD_NAME)
        return parse_name(which, value, (int *)((char *)problem + which->offset));
    const bq_field *automatic = bq_field_auto(which);
    if (automatic && json_is_string(value) && strcmp(json_string_value(value), "auto") == 0) {
        bq_field_set(automatic, problem, true);
        return BQ_OK;
    }
    bool flag = which->type == BQ_FIELD_FLAG;
    if (flag ? !json_is_boolean(value) : !json_is_integer(value))
        return bq_fail(BQ_ERR_INPUT, "%s must be %s%s", which->key,
                       flag ? "true or false" : "an integer", automatic ? ", or \"auto\"" : "");
    bq_field_set(which, problem, flag ? json_is_true(value) : json_integer_value(value));
    return BQ_OK;
}

static bq_status parse_member(const char *key, const json_t *value, bq_problem *problem)
{
    const bq_field *field = bq_field_find(key);
    if (field)
        return parse_field(field, value, problem);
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
