#include "tuner/model/arguments.h"

bq_status bq_model_arguments_read(const bq_model_arguments *given, bq_format *format,
                                  bq_model_options *options)
{
    *options = (bq_model_options){ .engine = &bq_no_engine,
                                   .tensor_parallel = 1,
                                   .expert_parallel = 1,
                                   .unfused = given->unfused,
                                   .fqns = bq_fqns_split(given->fqns),
                                   .format = given->quantize ? format : NULL };
    int index = 0;
    BQ_TRY(bq_cli_named("--quantize", given->quantize, bq_format_name, &index));
    *format = (bq_format)index;
    BQ_TRY(bq_cli_named("--engine", given->engine, bq_engine_row_name, &index));
    options->engine = given->engine ? bq_engine_row_at(index) : &bq_no_engine;
    BQ_TRY(bq_cli_integer("--tp", given->tensor_parallel, 1, BQ_MOST_RANKS,
                          &options->tensor_parallel));
    return bq_cli_integer("--ep", given->expert_parallel, 1, BQ_MOST_RANKS,
                          &options->expert_parallel);
}
