/*
 * Which part of a model a module is in: the language model, a tower for images or sound, a draft
 * head, or a router. Usual names say so, and where names are unusual, the model's structure does.
 */
#ifndef BQ_TUNER_MODEL_PARTS_H
#define BQ_TUNER_MODEL_PARTS_H

#include <jansson.h>

#include "tuner/model/names.h"

/* Found anywhere in the name of a tower's module, or a draft head's. */
#define BQ_TOWER_WORDS "vision|visual|audio|projector|_tower|vpm|resampler|connector"
#define BQ_DRAFT_WORDS "mtp|nextn|medusa|draft"

typedef struct bq_parts {
    const bq_checkpoint *checkpoint;
    int64_t first_draft; /* the number of the first draft layer, or INT64_MAX */
    bool has_towers;
    bool is_marked;             /* the language model's modules have a word for it in their names */
    const bq_module *embedding; /* of tokens; or NULL */
    size_t root_bytes;          /* of its name, which the language model's layers start with */
    bool has_root;
    json_t *experts; /* how many each module with experts has, by its name */
} bq_parts;

bq_parts bq_parts_of(const bq_checkpoint *checkpoint);
void bq_parts_free(bq_parts *parts);

/* The part of a config that describes the language model. */
json_t *bq_language_config(json_t *config);
/* Finds "WORDNUMBER." in a name. Returns where the number starts, or NULL. */
const char *bq_number_after(const char *name, const char *word);
/* From the name of the list that holds its layer: "layers.3.mlp.up_proj". NULL if it is in none. */
const char *bq_from_layers(const char *name);

/* Layers that predict further tokens may be numbered on from the model's own. */
bool bq_is_numbered_draft(const bq_parts *parts, const char *name);
bool bq_is_draft(const bq_parts *parts, const char *name);
/* False for a tower or a draft head, unless one of `fqns` names that part. `fqns` may be NULL. */
bool bq_fqns_reach(const bq_fqns *fqns, const bq_parts *parts, const char *name);
bq_module_kind bq_kind_of(const bq_parts *parts, const char *name);
/*
 * Whether a module that matches, and is not quantized, is to be. A quantized model left it out on
 * purpose, so there it takes `fqns`. A head or embedding must be named in full. A router never is.
 */
bool bq_should_quantize(const bq_fqns *fqns, const bq_parts *parts, const char *name,
                        bool model_is_quantized);
/* Whether an array that is no module's looks like a stack of matrices. */
bool bq_is_unknown_stack(const bq_array *array);

#endif
