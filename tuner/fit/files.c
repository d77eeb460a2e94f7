/*
 * Constants as JSON. In a table each family has all the constants that it reads, so that it can be
 * dropped alone once its code changes.
 */
#include <math.h>

#include "tuner/fit/fit.h"

json_t *bq_constants_object(const bq_constants *constants, uint64_t models)
{
    json_t *object = json_object();
    for (size_t model = 0; model < constants->model_count; model++) {
        for (size_t i = 0; models >> model & 1 && i < constants->models[model]->count; i++) {
            char name[BQ_CONSTANT_NAME_BYTES];
            size_t index = constants->starts[model] + i;
            bq_constant_describe(constants, index, name);
            json_object_set_new(object, name, json_real(constants->values[index]));
        }
    }
    return object;
}

char *bq_fit_text(const bq_evidence *evidence, const bq_constants *constants)
{
    json_t *fit = json_object();
    const bq_family *family = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++) {
        bq_standing standing = bq_family_standing(evidence, constants, family);
        if (!standing.timings)
            continue;
        int64_t most = standing.fit.max_tokens;
        json_object_set_new(fit, family->name,
                            json_pack("{s:s, s:I, s:I, s:o*, s:f, s:o}", "code", family->code,
                                      "timings", (json_int_t)standing.timings, "min_tokens",
                                      (json_int_t)standing.fit.min_tokens, "max_tokens",
                                      most == BQ_ANY_TOKENS ? NULL : json_integer(most), "doubt",
                                      round(1000 * standing.fit.doubt) / 1000, "constants",
                                      bq_constants_object(constants, standing.models)));
    }
    char *text = bq_obtained(json_dumps(fit, JSON_COMPACT | BQ_CONSTANT_DIGITS));
    json_decref(fit);
    return text;
}
