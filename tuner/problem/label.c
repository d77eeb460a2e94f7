#include "tuner/problem/label.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "bq_rows.h"

const char *bq_problem_label(const bq_problem *problem, char text[BQ_LABEL_BYTES])
{
    const bq_field *field;
    int used = 0;
    for (size_t i = 0; (field = bq_field_at(i)) && used < BQ_LABEL_BYTES; i++) {
        int64_t value = bq_field_get(field, problem);
        /* The scaling says that activations are quantized. */
        bool shown = field->always && field->type != BQ_FIELD_SIZE
                         ? field->type == BQ_FIELD_NAME
                         : bq_field_applies(field, problem);
        size_t room = (size_t)(BQ_LABEL_BYTES - used);
        if (shown && field->auto_of)
            used += snprintf(text + used, room, " %s=auto", field->auto_of);
        else if (shown && field->type == BQ_FIELD_SIZE)
            used += snprintf(text + used, room, " %s=%lld", field->key, (long long)value);
        else if (shown)
            used += snprintf(text + used, room, "%s%s", i ? " " : "",
                             field->name ? field->name((int)value) : field->key);
    }
    return text;
}

const char *bq_stored_label(const char *json, char text[BQ_LABEL_BYTES])
{
    bq_problem problem = { .size = sizeof problem };
    if (bq_problem_from_json(json, &problem) != BQ_OK)
        return json;
    json_t *object = json_loads(json, 0, NULL);
    const char *routing = json_string_value(json_object_get(object, "routing"));
    size_t used = strlen(bq_problem_label(&problem, text));
    if (routing)
        snprintf(text + used, BQ_LABEL_BYTES - used, ", %s", routing);
    json_decref(object);
    return text;
}
