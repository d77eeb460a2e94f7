/*
 * What a plug-in must have before the rest of libbq may call it unchecked. Names go into JSON, C
 * headers and device strings, so they are kept to characters that need no quoting.
 */
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "runtime/runtime.h"

enum { LONGEST_NAME = 63, LONGEST_AXIS_NAME = 47 }; /* the longest plan fits BQ_JSON_BYTES */

typedef struct member {
    const char *name;
    bool present;
} member;

#define MEMBER(owner, name)                                                                        \
    {                                                                                              \
#name, (owner)->name != NULL                                                               \
    }

static bq_status check_name(const char *what, const char *name, size_t longest)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    if (!name)
        return bq_fail(BQ_ERR_INPUT, "%s is NULL", what);
    size_t length = strlen(name);
    if (length == 0 || length > longest || strspn(name, allowed) != length)
        return bq_fail(BQ_ERR_INPUT,
                       "%s is \"%s\"; expected 1 to %zu letters, digits, '_', '.' or '-'", what,
                       name, longest);
    return BQ_OK;
}

static bq_status require_all(const member *members, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!members[i].present)
            return bq_fail(BQ_ERR_INPUT, "%s is missing", members[i].name);
    return BQ_OK;
}

static bq_status require_all_or_none(const member *members, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (members[i].present)
            return bq_wrap(require_all(members, count), "it has %s", members[i].name);
    return BQ_OK;
}

static bq_status check_driver(const bq_driver *driver)
{
    const member required[] = {
        MEMBER(driver, count),          MEMBER(driver, open),          MEMBER(driver, close),
        MEMBER(driver, allocate),       MEMBER(driver, release),       MEMBER(driver, copy),
        MEMBER(driver, fill),           MEMBER(driver, stream_create), MEMBER(driver, synchronize),
        MEMBER(driver, stream_destroy), MEMBER(driver, event_create),  MEMBER(driver, event_record),
        MEMBER(driver, event_destroy),  MEMBER(driver, event_elapsed),
    };
    const member graphs[] = { MEMBER(driver, capture_begin), MEMBER(driver, capture_end),
                              MEMBER(driver, graph_launch), MEMBER(driver, graph_destroy) };
    const member kernels[] = { MEMBER(driver, toolchain), MEMBER(driver, compile),
                               MEMBER(driver, kernel_load), MEMBER(driver, kernel_unload),
                               MEMBER(driver, kernel_launch) };
    const member checks[] = { MEMBER(driver, reference), MEMBER(driver, compare) };
    static const char *const reserved[] = { "auto", "gpu", "all" };

    for (size_t i = 0; i < BQ_COUNT(reserved); i++)
        if (strcmp(driver->name, reserved[i]) == 0)
            return bq_fail(BQ_ERR_INPUT, "that name is reserved");
    BQ_TRY(require_all(required, BQ_COUNT(required)));
    BQ_TRY(require_all_or_none(graphs, BQ_COUNT(graphs)));
    BQ_TRY(require_all_or_none(kernels, BQ_COUNT(kernels)));
    return require_all_or_none(checks, BQ_COUNT(checks));
}

static bq_status check_layout(const bq_layout *layout)
{
    const member required[] = { MEMBER(layout, backend), MEMBER(layout, bytes),
                                MEMBER(layout, survey), MEMBER(layout, pack) };
    return require_all(required, BQ_COUNT(required));
}

static bq_status check_axis(const bq_family *family, size_t index)
{
    const bq_axis *axis = &family->axes[index];
    BQ_TRY(check_name("an axis's name", axis->name, LONGEST_AXIS_NAME));
    for (size_t i = 0; i < index; i++)
        if (strcmp(family->axes[i].name, axis->name) == 0)
            return bq_fail(BQ_ERR_INPUT, "two axes are named %s", axis->name);
    if (axis->count && !axis->values)
        return bq_fail(BQ_ERR_INPUT, "axis %s has a count and no values", axis->name);
    if (!axis->count && !family->propose)
        return bq_fail(BQ_ERR_INPUT, "axis %s is open, so propose is needed", axis->name);
    return BQ_OK;
}

static bq_status check_defaults(const bq_family *family)
{
    json_t *defaults = NULL;
    bq_status status = bq_family_defaults(family, &defaults);
    size_t legal = 0;
    for (const bq_axis *axis = family->axes; axis < family->axes + family->axis_count; axis++) {
        const json_t *value = json_object_get(defaults, axis->name);
        legal += json_is_integer(value) && bq_axis_takes(axis, (int32_t)json_integer_value(value));
    }
    if (status == BQ_OK && legal < json_object_size(defaults))
        status = bq_fail(BQ_ERR_INPUT, "defaults must give axes one of their values");
    json_decref(defaults);
    return status;
}

static bq_status check_costs(const bq_cost_model *model)
{
    BQ_TRY(check_name("a cost model's name", model->name, LONGEST_NAME));
    if (!model->names || !model->values)
        return bq_fail(BQ_ERR_INPUT, "cost model %s needs names and values", model->name);
    for (size_t i = 0; i < model->count; i++) {
        BQ_TRY(check_name("a constant's name", model->names[i], LONGEST_NAME));
        if (!(model->values[i] > 0) || isinf(model->values[i]))
            return bq_fail(BQ_ERR_INPUT, "constant %s must be positive", model->names[i]);
    }
    return BQ_OK;
}

static bq_status check_family(const bq_family *family)
{
    const member required[] = { MEMBER(family, backend), MEMBER(family, code),
                                MEMBER(family, why_not), MEMBER(family, estimate_us),
                                MEMBER(family, launch) };
    BQ_TRY(require_all(required, BQ_COUNT(required)));
    if (!family->layouts || !family->layouts[0])
        return bq_fail(BQ_ERR_INPUT, "it reads no layout");
    if (!bq_strategy_name((int)family->strategy))
        return bq_fail(BQ_ERR_INPUT, "there is no strategy %d", (int)family->strategy);
    if (family->axis_count > BQ_MAX_AXES)
        return bq_fail(BQ_ERR_INPUT, "it has %zu axes; the limit is %d", family->axis_count,
                       BQ_MAX_AXES);
    if (family->axis_count && !family->axes)
        return bq_fail(BQ_ERR_INPUT, "axes is missing");
    if (family->last_resort && family->declines)
        return bq_fail(BQ_ERR_INPUT, "a last resort cannot have declines");
    for (size_t i = 0; i < family->axis_count; i++)
        BQ_TRY(check_axis(family, i));
    for (const bq_cost_model *const *model = family->costs; model && *model; model++)
        BQ_TRY(check_costs(*model));
    return family->defaults ? check_defaults(family) : BQ_OK;
}

bq_status bq_plugin_check(const bq_plugin *plugin)
{
    if (plugin->version < 1 || plugin->version > BQ_PLUGIN_VERSION)
        return bq_fail(BQ_ERR_INPUT, "the plug-in's version is %d; libbq %s takes 1 to %d",
                       plugin->version, BQ_VERSION, BQ_PLUGIN_VERSION);
    for (const bq_driver *const *driver = plugin->drivers; driver && *driver; driver++) {
        BQ_TRY(check_name("a driver's name", (*driver)->name, sizeof((bq_caps *)0)->backend - 1));
        BQ_TRY(bq_wrap(check_driver(*driver), "driver %s", (*driver)->name));
    }
    for (const bq_layout *const *layout = plugin->layouts; layout && *layout; layout++) {
        BQ_TRY(check_name("a layout's name", (*layout)->name, LONGEST_NAME));
        BQ_TRY(bq_wrap(check_layout(*layout), "layout %s", (*layout)->name));
    }
    for (const bq_family *const *family = plugin->families; family && *family; family++) {
        BQ_TRY(check_name("a family's name", (*family)->name, LONGEST_NAME));
        BQ_TRY(bq_wrap(check_family(*family), "family %s", (*family)->name));
    }
    return BQ_OK;
}
