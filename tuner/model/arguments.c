#include "tuner/model/arguments.h"

static bq_status read_format(const char *text, bq_format *format)
{
    const char *names[32];
    int count = 0, index = 0;
    while (count < (int)BQ_COUNT(names) && (names[count] = bq_format_name(count)))
        count++;
    bq_status status = bq_cli_choice("--quantize", text, names, (size_t)count, &index);
    *format = (bq_format)index;
    return status;
}

bq_status bq_model_arguments_read(const bq_model_arguments *given, bq_format *format,
                                  bq_model_options *options)
{
    *options = (bq_model_options){ .tensor_parallel = 1,
                                   .expert_parallel = 1,
                                   .unfused = given->unfused,
                                   .fqns = bq_fqns_split(given->fqns),
                                   .format = given->quantize ? format : NULL };
    bq_status status = given->quantize ? read_format(given->quantize, format) : BQ_OK;
    if (status == BQ_OK)
        status = bq_cli_integer("--tp", given->tensor_parallel, 1, BQ_MOST_RANKS,
                                &options->tensor_parallel);
    if (status == BQ_OK)
        status = bq_cli_integer("--ep", given->expert_parallel, 1, BQ_MOST_RANKS,
                                &options->expert_parallel);
    return status;
}
