/*
 * How an inference engine runs a model on libbq: which modules it joins, which it keeps for
 * itself, and at which token counts it calls them. Each engine is a row.
 */
#ifndef BQ_TUNER_MODEL_ENGINES_H
#define BQ_TUNER_MODEL_ENGINES_H

#include "bq_base.h"

enum { BQ_MOST_FUSED_PARTS = 3 };

/* Sibling modules that run as one, in the order of their rows. Lists end with an empty one. */
typedef struct bq_fusion {
    const char *whole;
    const char *parts[BQ_MOST_FUSED_PARTS];
    const char *stand_in; /* takes the place of the last part, where that is absent; or NULL */
} bq_fusion;

/* From `first` to `last`, by `step`; with no step, as a range. Lists end with an empty one. */
typedef struct bq_token_run {
    int64_t first, last, step;
} bq_token_run;

typedef struct bq_engine_row {
    /*
     * With a name, problems are exactly those that the engine binds: they follow the checkpoint's
     * activation scheme and tensor scales. With none, only headers are read.
     */
    const char *name;
    const bq_fusion *fusions;
    const char *never_fused;     /* a pattern of modules' names, or NULL */
    const char *kept;            /* the same, for modules that it runs without libbq */
    const char *folds_norms;     /* the same, for the types of model in which it does; or NULL */
    const char *projection_op;   /* for experts that are not one moe; NULL if it keeps those */
    const bq_token_run *tokens;  /* or NULL for a config's usual ones */
    int64_t vocabulary_multiple; /* that it pads to, before dividing among ranks */
    bool keeps_embeddings;
    bool keeps_gate_apart; /* from up, in experts that are stored so */
    bool follows_dtype;    /* a float16 model runs in float16 */
    bool loads_parts;      /* even of a module that is stored fused, as Phi-3's are */
    bool folds_gates;      /* an MLP's function is the epilogue of its gate and up */
    bool reorders_apart; /* each module in activation order; or else no expert, and no shard of k */
    bool has_one_rank;
    bool splits_unevenly;     /* the last rank may have fewer experts */
    bool keeps_experts_whole; /* under expert parallelism */
} bq_engine_row;

extern const bq_engine_row bq_no_engine;

/* Counting from 0. NULL past the last. */
const bq_engine_row *bq_engine_row_at(int index);
const char *bq_engine_row_name(int index);

/* The fusion that has a module of this name as a part, or NULL. */
const bq_fusion *bq_fusion_of(const bq_engine_row *engine, const char *name);

#endif
