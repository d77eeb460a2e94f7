#include "tests/tuner/model/problems.h"

#include <jansson.h>
#include <string.h>

static finished list_shapes(const char *model, const char *options)
{
    const char *arguments[16] = { BQ_PROGRAM, "shapes", model, "--format", "json" };
    char *rest = text_format("%s", options);
    for (size_t count = 5; count + 1 < BQ_COUNT(arguments); count++)
        arguments[count] = strtok_r(rest, " ", &rest);
    return process_finish(process_start(arguments));
}

static const char *describe(const json_t *row)
{
    static const char *const keys[] = { "count", "op",     "format",       "n",    "k", "experts",
                                        "top_k", "hidden", "intermediate", "gated" };
    const char *text = ";";
    for (size_t i = 0; i < BQ_COUNT(keys); i++) {
        const json_t *value = json_object_get(row, keys[i]);
        assert_non_null(value);
        if (json_is_string(value))
            text = text_format("%s %s", text, json_string_value(value));
        else if (json_is_integer(value))
            text = text_format("%s %lld", text, json_integer_value(value));
    }
    return text_format("%s;", text);
}

const char *expect_problems(const char *model, const char *options, const char *wanted)
{
    finished result = list_shapes(model, options);
    json_t *rows = json_loads(expect_exit(result, 0), 0, NULL);
    size_t count = 1;
    for (const char *next = wanted; (next = strchr(next, ';')); next++)
        count++;
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!strstr(text_format("; %s;", wanted), describe(json_array_get(rows, i))))
            fail_msg("%s %s has%s", model, options, describe(json_array_get(rows, i)) + 1);
    if (json_array_size(rows) != count)
        fail_msg("%s %s lacks some of %s", model, options, wanted);
    json_decref(rows);
    return result.err;
}

void expect_no_problems(const char *model, const char *options, const char *cause)
{
    finished result = list_shapes(model, options);
    assert_string_equal(expect_message(result, 2, cause), "");
}
