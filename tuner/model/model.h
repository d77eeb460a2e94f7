/*
 * A model, as the problems that one device computes for it. Its matrices come from the tensors'
 * headers, or else from config.json. Whatever is passed over gets one warning, on standard error.
 */
#ifndef BQ_TUNER_MODEL_MODEL_H
#define BQ_TUNER_MODEL_MODEL_H

#include "tuner/model/engines.h"
#include "tuner/model/names.h"

enum { BQ_MOST_RANKS = 1024 };

typedef struct bq_model bq_model;

bq_status bq_model_open(const char *path, bq_model **model);
void bq_model_close(bq_model *model);
/* Its folder's, or in Hugging Face's cache its repository's. */
const char *bq_model_name(const bq_model *model);
bool bq_model_is_quantized(const bq_model *model);
/* The name of the format that its quantized modules share, or "mixed". NULL if it has none. */
const char *bq_model_format(const bq_model *model);
/* What the engine computes in, unless it is told otherwise. */
bq_dtype bq_model_activation(const bq_model *model, const bq_engine_row *engine);

typedef struct bq_model_options {
    const bq_engine_row *engine;
    int64_t tensor_parallel, expert_parallel; /* 1 or more */
    bool unfused;                             /* q, k and v stay apart, as do gate and up */
    bq_fqns fqns;
    const bq_format *format; /* to list what `convert` would make of it; or NULL */
} bq_model_options;

/* Sizes that the operation does not have are 0. */
typedef struct bq_shape {
    const char *op;   /* "dense", "batched", "grouped", "gather", "moe" or "embedding" */
    bq_scheme scheme; /* its activations are plain, but under an engine */
    int64_t n, k, experts, top_k, hidden, intermediate;
    bq_gating gating;
    bq_function function; /* none for moe if the config names one that libbq lacks */
} bq_shape;

/* How the declared activations are scaled. */
bq_scaling bq_shape_scaling(const bq_shape *shape);
bool bq_same_shape(const bq_shape *a, const bq_shape *b);

/* Modules that have one shape, and names that differ only in their numbers. */
typedef struct bq_layer {
    char *module;
    int64_t count; /* on the first rank, so 0 for a shape that only the last one has */
    bq_shape shape;
} bq_layer;

typedef struct bq_layers {
    bq_layer *items;
    size_t count;
} bq_layers;

/* Fails if there are none. Free them whether or not it succeeds. */
bq_status bq_model_layers(bq_model *model, const bq_model_options *options, bq_layers *layers);
/*
 * The first rank's share of the rest of the language model, as far as `fqns` reaches: what stays in
 * floats, and what the engine runs without libbq. With `unquantized` it is all of it, in floats.
 */
bq_layers bq_model_rest(bq_model *model, const bq_model_options *options, bool unquantized);
void bq_layers_free(bq_layers *layers);
/* Whether the engine folds this model's residuals and norms, provided that its problems allow. */
bool bq_model_may_fold_norms(bq_model *model, const bq_model_options *options,
                             const bq_layers *layers);
/* Whether it is the head, and one of `all`'s embeddings holds its weights. */
bool bq_layer_is_tied(const bq_model *model, const bq_layer *layer, const bq_layers *all);

/* What `options->format` does to the weights. NaN if the tensors are not there. */
typedef struct bq_weight_error {
    double relative; /* L2, over the modules that are to be converted, whether they fit or not */
    double sampled;  /* the share of those weights that was read */
} bq_weight_error;

bq_status bq_model_error(const char *path, const bq_model_options *options, bq_weight_error *error);

/* Warns "MODEL: WHAT: A, B and 3 more", unless there are no names or it has said so already. */
void bq_model_warn_of(bq_model *model, const char *what, const char *const *names, size_t count);

#endif
