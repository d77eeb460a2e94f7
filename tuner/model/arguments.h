/* The options that choose among a model's problems, which `shapes`, `run` and `bench` share. */
#ifndef BQ_TUNER_MODEL_ARGUMENTS_H
#define BQ_TUNER_MODEL_ARGUMENTS_H

#include "tuner/base/cli.h"
#include "tuner/model/model.h"

typedef struct bq_model_arguments {
    const char *engine, *tensor_parallel, *expert_parallel, *fqns, *quantize, *tokens, *forms;
    bool unfused, batch_invariant;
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
    { .name = "quantize", .argument = "LIST", .value = &(given).quantize, .once = true,            \
      .help = "as if it were converted to this format; several are compared" },                           \
    { .name = "unfused", .flag = &(given).unfused,                                                 \
      .help = "keep q, k and v apart, and gate and up" }
#define BQ_TUNING_OPTIONS(given)                                                                   \
    { .name = "quantize-activations", .argument = "HOW", .value = &(given).forms,                  \
      .help = "false, true, auto or compare (the default for several formats)" },                  \
    { .name = "batch-invariant", .flag = &(given).batch_invariant,                                 \
      .help = "a token's bits must not depend on its batch" },                                     \
    { .name = "tokens", .argument = "LIST", .value = &(given).tokens, .once = true,                \
      .help = "a model's token counts, as 1,16,256, or a range, as 1-8192" }
/* clang-format on */

/* A float type, or a format that `convert` writes. A message starts with `what`. */
bq_status bq_scheme_parse(const char *what, const char *text, bq_scheme *scheme);

typedef struct bq_formats {
    bq_format *items; /* distinct */
    size_t count;
    bool several; /* were listed, counting BF16 */
} bq_formats;

/* Leaves options->format NULL. Free formats->items and options->fqns.items, even after a failure.
 */
bq_status bq_model_arguments_read(const bq_model_arguments *given, bq_formats *formats,
                                  bq_model_options *options);

#endif
