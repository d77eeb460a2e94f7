/*
 * The values of the cost models' constants. Each model declares its own. A file in constants/
 * replaces some for one target, the file that BQ_CONSTANTS names does the same again, and a table's
 * fit does so for one device.
 *
 * A set of values never changes once it is made, so estimates read it with no lock.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "constants_files.h"
#include "runtime/runtime.h"

const void *bq_constants_of(const bq_constants *constants, const bq_cost_model *model)
{
    for (size_t i = 0; constants && i < constants->model_count; i++)
        if (constants->models[i] == model)
            return constants->values + constants->starts[i];
    return model->values;
}

const bq_constants *bq_context_constants(const bq_context *context)
{
    return context ? &context->constants : NULL;
}

const bq_constants *bq_site_constants(const bq_site *site)
{
    return site->constants ? site->constants : bq_context_constants(bq_context_of(site->device));
}

double bq_constant_describe(const bq_constants *constants, size_t index,
                            char name[BQ_CONSTANT_NAME_BYTES])
{
    size_t place = constants->model_count - 1;
    while (constants->starts[place] > index)
        place--;
    const bq_cost_model *model = constants->models[place];
    index -= constants->starts[place];
    snprintf(name, BQ_CONSTANT_NAME_BYTES, "%s.%s", model->name, model->names[index]);
    return model->values[index];
}

/* Its index, or SIZE_MAX. */
static size_t find_constant(const bq_constants *constants, const char *name, double *declared)
{
    for (size_t place = 0; place < constants->model_count; place++) {
        const bq_cost_model *model = constants->models[place];
        size_t length = strlen(model->name);
        if (strncmp(name, model->name, length) != 0 || name[length] != '.')
            continue;
        for (size_t i = 0; i < model->count; i++) {
            *declared = model->values[i];
            if (strcmp(name + length + 1, model->names[i]) == 0)
                return constants->starts[place] + i;
        }
    }
    return SIZE_MAX;
}

static bq_status set_constants(bq_constants *constants, json_t *object)
{
    const char *name = NULL;
    json_t *given = NULL;
    json_object_foreach(object, name, given)
    {
        double declared = 0, value = json_number_value(given);
        size_t index = find_constant(constants, name, &declared);
        if (index == SIZE_MAX)
            return bq_fail(BQ_ERR_INPUT, "there is no constant %s", name);
        if (!(value >= declared / BQ_CONSTANT_REACH && value <= declared * BQ_CONSTANT_REACH))
            return bq_fail(BQ_ERR_INPUT, "%s must be a number from %g to %g", name,
                           declared / BQ_CONSTANT_REACH, declared * BQ_CONSTANT_REACH);
        constants->values[index] = value;
    }
    return BQ_OK;
}

static void add_model(bq_constants *constants, const bq_cost_model *model)
{
    if (bq_constants_of(constants, model) != model->values ||
        constants->model_count == BQ_MOST_COST_MODELS ||
        model->count > BQ_MOST_CONSTANTS - constants->count)
        return;
    constants->models[constants->model_count] = model;
    constants->starts[constants->model_count++] = constants->count;
    memcpy(constants->values + constants->count, model->values, model->count * sizeof(double));
    constants->count += model->count;
}

static bq_status apply_file(bq_context *context, json_t *root, const json_error_t *error)
{
    if (!root)
        return errno == ENOMEM   ? bq_no_memory()
               : error->line > 0 ? bq_fail(BQ_ERR_INPUT, "line %d: %s", error->line, error->text)
                                 : bq_fail(BQ_ERR_INPUT, "%s", error->text);
    const char *target = json_string_value(json_object_get(root, "target"));
    json_t *values = json_object_get(root, "constants");
    bq_status status = BQ_OK;
    if (!target || !json_is_object(values))
        status = bq_fail(BQ_ERR_INPUT, "expected a target and constants, as `bqtune fit` writes");
    else if (strcmp(target, context->device.caps.target) == 0)
        status = set_constants(&context->constants, values);
    json_decref(root);
    return status;
}

/* Some editors put a byte order mark first. */
static bq_status load_file(bq_context *context, const char *path)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return bq_fail(BQ_ERR_IO, "%s", strerror(errno));
    int first = getc(file);
    if (first != 0xef || getc(file) != 0xbb || getc(file) != 0xbf)
        ungetc(first, file);
    json_error_t error;
    errno = 0;
    json_t *root = json_loadf(file, JSON_REJECT_DUPLICATES, &error);
    bq_status status = apply_file(context, root, &error);
    fclose(file);
    return status;
}

bq_status bq_load_constants(bq_context *context)
{
    const bq_family *family = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++)
        for (const bq_cost_model *const *model = family->costs; model && *model; model++)
            add_model(&context->constants, *model);

    char name[64];
    snprintf(name, sizeof name, "constants/%s.json", context->device.caps.target);
    for (size_t i = 0; i < BQ_COUNT(embedded_names); i++) {
        json_error_t error;
        errno = 0;
        if (strcmp(embedded_names[i], name) == 0)
            BQ_TRY(bq_wrap(apply_file(context, json_loads(embedded_texts[i], 0, &error), &error),
                           "%s", name));
    }
    const char *path = secure_getenv("BQ_CONSTANTS");
    return path && *path ? bq_wrap(load_file(context, path), "BQ_CONSTANTS: %s", path) : BQ_OK;
}

static bool knows_all(const bq_constants *constants, json_t *object)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (find_constant(constants, json_object_iter_key(at), &(double){ 0 }) == SIZE_MAX)
            return false;
    return true;
}

static bq_status take_family(const char *name, json_t *object, bq_cost_fit *fit)
{
    const char *code = NULL;
    json_int_t timings = 0, least = 0, most = BQ_ANY_TOKENS;
    double doubt = 0;
    json_t *values = NULL;
    json_error_t error;
    if (json_unpack_ex(object, &error, 0, "{s:s, s:I, s:I, s?I, s:F, s:o}", "code", &code,
                       "timings", &timings, "min_tokens", &least, "max_tokens", &most, "doubt",
                       &doubt, "constants", &values) != 0)
        return errno == ENOMEM ? bq_no_memory() : bq_fail(BQ_ERR_INPUT, "%s", error.text);
    if (timings < 0 || timings > INT32_MAX || least < 1 || most < least || doubt < 0 ||
        doubt > 10 || !json_is_object(values))
        return bq_fail(BQ_ERR_INPUT, "expected a count of timings, token counts that ascend from "
                                     "1, a doubt from 0 to 10, and an object of constants");
    const bq_family *family = bq_family_find(name);
    if (!family || strcmp(family->code, code) != 0 || !knows_all(&fit->constants, values) ||
        fit->count == BQ_MOST_FITTED_FAMILIES)
        return BQ_OK;
    fit->families[fit->count++] = (bq_family_fit){ family, least, most, doubt };
    fit->timings += timings;
    return set_constants(&fit->constants, values);
}

static bq_status read_family(const bq_table_range *range, bq_cost_fit *fit)
{
    json_t *object = NULL;
    json_error_t error;
    BQ_TRY(bq_json_parse(range->params, strlen(range->params), JSON_REJECT_DUPLICATES, &object,
                         &error));
    bq_status status =
        object ? take_family(range->family, object, fit) : bq_fail(BQ_ERR_INPUT, "%s", error.text);
    json_decref(object);
    return status;
}

bq_status bq_cost_fit_read(const bq_table_entry *entry, const bq_constants *shipped,
                           bq_cost_fit *fit)
{
    *fit = (bq_cost_fit){ .constants = *shipped };
    for (size_t i = 0; i < entry->range_count; i++) {
        if (!entry->ranges || !entry->ranges[i].family || !entry->ranges[i].params)
            return bq_fail(BQ_ERR_INPUT, "each range of the fit needs a family and parameters");
        const bq_table_range *range = &entry->ranges[i];
        BQ_TRY(bq_wrap(read_family(range, fit), "the fit of %s", range->family));
    }
    return BQ_OK;
}
