/* The options that choose among a model's problems, which `shapes`, `run` and `bench` share. */
#ifndef BQ_TUNER_MODEL_ARGUMENTS_H
#define BQ_TUNER_MODEL_ARGUMENTS_H

#include "tuner/base/cli.h"
#include "tuner/model/model.h"

typedef struct bq_model_arguments {
    const char *engine, *tensor_parallel, *expert_parallel, *fqns, *quantize, *tokens;
    bool unfused;
} bq_model_arguments;

/* Entries for an array of bq_option. */
/* clang-format off */
#define BQ_MODEL_OPTIONS(given)                                                                    \
    { .name = "engine", .argument = "NAME", .value = &(given).engine,                              \
      .help = "exactly what this engine binds: transformers or vllm" },                            \
    { .name = "tp", .argument = "N", .value = &(given).tensor_parallel,                            \
      .help = "a model's tensor parallelism (default: 1)" },                                       \
    { .name = "ep", .argument = "N", .value = &(given).expert_parallel,                            \
      .help = "a model's expert parallelism (default: 1)" },                                       \
    { .name = "fqns", .argument = "LIST", .value = &(given).fqns, .once = true,                    \
      .help = "only modules with one of these in their names, such as mlp,o_proj" },               \
    { .name = "quantize", .argument = "FORMAT", .value = &(given).quantize,                        \
      .help = "take the model as if it were converted to this format" },                           \
    { .name = "unfused", .flag = &(given).unfused,                                                 \
      .help = "keep q, k and v apart, and gate and up" }
#define BQ_TOKENS_OPTION(given)                                                                    \
    { .name = "tokens", .argument = "LIST", .value = &(given).tokens, .once = true,                \
      .help = "a model's token counts, as 1,16,256, or a range (default: 1-8192)" }
/* clang-format on */

/* `format` is where options->format will point. Free options->fqns.items, even after a failure. */
bq_status bq_model_arguments_read(const bq_model_arguments *given, bq_format *format,
                                  bq_model_options *options);

#endif
