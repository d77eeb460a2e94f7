#include "tuner/model/arguments.h"

#include <stdlib.h>

#include "tuner/base/memory.h"

bq_status bq_scheme_parse(const char *what, const char *text, bq_scheme *target)
{
    const char *names[64];
    int dtypes = 0, count = 0, index = 0;
    while (bq_dtype_name(dtypes))
        names[count++] = bq_dtype_name(dtypes++);
    bq_format formats[BQ_COUNT(names)];
    for (bq_format format = 0; format <= BQ_FORMAT_UINT8_CHANNEL; format++) {
        formats[count] = format;
        names[count] = bq_format_name((int)format);
        count += names[count] != NULL;
    }
    bq_status status = bq_cli_choice(what, text, names, (size_t)count, &index);
    *target = index < dtypes
                  ? (bq_scheme){ .dtype = index }
                  : (bq_scheme){ .storage = BQ_STORAGE_FORMAT, .format = formats[index] };
    return status;
}

/* BF16 is the baseline, whether it is listed or not. */
static bq_status add_format(const char *word, bool alone, bq_formats *formats)
{
    bq_scheme scheme;
    BQ_TRY(bq_scheme_parse("--quantize", word, &scheme));
    if (scheme.storage == BQ_STORAGE_PLAIN && (alone || scheme.dtype != BQ_DTYPE_BF16))
        return bq_fail(BQ_ERR_INPUT,
                       "--quantize has %s; expected a format such as nvfp4, which is compared with "
                       "unquantized weights anyway",
                       word);
    bool known = scheme.storage == BQ_STORAGE_PLAIN;
    for (size_t i = 0; i < formats->count; i++)
        known |= formats->items[i] == scheme.format;
    if (!known)
        BQ_APPEND(formats->items, formats->count, scheme.format);
    return BQ_OK;
}

static bq_status read_formats(const char *list, bq_formats *formats)
{
    bq_fqns words = bq_fqns_split(list);
    bq_status status = list && !words.count ? add_format(list, true, formats) : BQ_OK;
    for (size_t i = 0; i < words.count && status == BQ_OK; i++)
        status = add_format(words.items[i], i + 1 == words.count && !formats->count, formats);
    formats->several = words.count > 1;
    free((void *)words.items);
    return status;
}

bq_status bq_model_arguments_read(const bq_model_arguments *given, bq_formats *formats,
                                  bq_model_options *options)
{
    *options = (bq_model_options){ .engine = &bq_no_engine,
                                   .tensor_parallel = 1,
                                   .expert_parallel = 1,
                                   .unfused = given->unfused,
                                   .fqns = bq_fqns_split(given->fqns) };
    *formats = (bq_formats){ 0 };
    BQ_TRY(read_formats(given->quantize, formats));
    int index = 0;
    BQ_TRY(bq_cli_named("--engine", given->engine, bq_engine_row_name, &index));
    options->engine = given->engine ? bq_engine_row_at(index) : &bq_no_engine;
    BQ_TRY(bq_cli_integer("--tp", given->tensor_parallel, 1, BQ_MOST_RANKS,
                          &options->tensor_parallel));
    return bq_cli_integer("--ep", given->expert_parallel, 1, BQ_MOST_RANKS,
                          &options->expert_parallel);
}
