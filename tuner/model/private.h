/* What the files of this folder share. */
#ifndef BQ_TUNER_MODEL_PRIVATE_H
#define BQ_TUNER_MODEL_PRIVATE_H

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bq_format.h"
#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/model/model.h"
#include "tuner/model/parts.h"

/* A layer's experts are one of these for each projection, named with no expert's number. */
typedef struct bq_matrix {
    char *name;
    bq_scheme scheme;
    int64_t matrices, n, k;
    bool routed;
} bq_matrix;

typedef struct bq_matrices {
    bq_matrix *items; /* their names are the model's */
    size_t count;
} bq_matrices;

struct bq_model {
    char *name;
    bq_checkpoint *checkpoint;
    bq_parts parts;
    json_t *config;
    json_t *text;      /* the part of the config that describes the language model */
    json_t *used_keys; /* of `text` */
    json_t *warnings;  /* that were given */
    bq_matrix *matrices;
    size_t matrix_count;
    bool tied;        /* its head is its embedding */
    bq_status status; /* the first mistake in its files; its message is this thread's */
};

/* ---- model.c ---- */

enum { BQ_MOST_NAMES_LISTED = 6 };

/* Copies the name. */
void bq_add_matrix(bq_model *model, const char *name, bq_matrix matrix);
bool bq_same_scheme(const bq_scheme *a, const bq_scheme *b);
/* bq_model_warn_of for an object's keys. Releases the object. */
void bq_warn_of_keys(bq_model *model, const char *what, json_t *set);

/* ---- keys.c ---- */

/* Keys that mean the same, with spaces between them. The first that the config has is read. */
#define BQ_KEY_HIDDEN "hidden_size n_embd d_model dim emb_dim"
#define BQ_KEY_LAYERS "decoder_layers num_hidden_layers n_layer n_layers num_layers"
#define BQ_KEY_HEADS                                                                               \
    "num_attention_heads_per_layer decoder_attention_heads num_attention_heads n_head n_heads "    \
    "num_heads attention_heads"
#define BQ_KEY_HEAD_WIDTH "head_dim attention_head_dim kv_channels dim_head d_kv"
#define BQ_KEY_OVERRIDES "per_layer_config"
#define BQ_KEY_TOP_K                                                                               \
    "num_experts_per_tok num_experts_per_token top_k_experts experts_per_token moe_topk "          \
    "moe_top_k moe_k n_activated_experts"

/* NULL if it is absent or null. */
const json_t *bq_key(bq_model *model, const char *keys);
/*
 * A whole number: the layer's own, from its overrides, a key for sliding layers or a list, or else
 * the one for all. `usual` stands in for none, and for 0.
 */
int64_t bq_key_size(bq_model *model, const char *keys, int64_t layer, int64_t usual);
/* The same, where there must be one. After a mistake it is 1. */
int64_t bq_key_needed(bq_model *model, const char *keys, int64_t layer);
bool bq_key_flag(bq_model *model, const char *keys, bool usual);
/* The layer's word from a list, or the one for all layers, or "". */
const char *bq_key_word(bq_model *model, const char *keys, int64_t layer);
bool bq_key_lists(bq_model *model, const char *keys, int64_t layer);
/* Whether the words occur anywhere in the config, as a skip list's names do. */
bool bq_config_mentions(const bq_model *model, const char *words);
int64_t bq_key_value_heads(bq_model *model, int64_t layer);
bool bq_layer_slides(bq_model *model, int64_t layer);
void bq_warn_of_unused_keys(bq_model *model, int64_t layers);

static inline int64_t bq_up_to(int64_t size, int64_t multiple)
{
    return (size + multiple - 1) / multiple * multiple;
}

/* ---- implied.c ---- */

void bq_spell_out_config(bq_model *model);

/* ---- spelling.c ---- */

enum { BQ_ROOT_BYTES = 128 };

/* Three sets. Names in them have "*" for each number. */
typedef struct bq_spelling {
    json_t *entries; /* of the quantization settings */
    json_t *words;   /* in those: each component, and each two in a row */
    json_t *asked;   /* what bq_spell has returned */
} bq_spelling;

bq_spelling bq_spelling_of(const bq_model *model);
void bq_spelling_free(bq_spelling *spelling);
/* The settings' name for the list of layers, or else the guess. */
void bq_spell_root(const bq_spelling *spelling, const char *guess, char root[BQ_ROOT_BYTES]);
/* The settings' name for a module. Returns `spelled`. */
const char *bq_spell(bq_spelling *spelling, const char *name, char spelled[BQ_MODULE_NAME_BYTES]);
void bq_warn_of_misspelling(bq_model *model, const bq_spelling *spelling);

/* ---- headers.c ---- */

void bq_matrices_from_headers(bq_model *model);

/* ---- architecture.c, with attention.c, recurrent.c and feed_forward.c ---- */

void bq_matrices_from_config(bq_model *model);

/* The layer being derived. */
typedef struct bq_block {
    bq_model *model;
    bq_spelling *spelling;
    char prefix[BQ_ROOT_BYTES]; /* of its modules' names, up to its number */
    const char *repeat;         /* ".0" or ".1" where a layer has two of each module; or "" */
    const char *mixer;       /* the one name of its module, where layers have only one; or NULL */
    const char *sparse_name; /* of a feed-forward module that has experts */
    const char *experts_name, *router_name; /* within that */
    int64_t layer, layers, hidden;
} bq_block;

static inline int64_t bq_size(const bq_block *block, const char *keys, int64_t usual)
{
    return bq_key_size(block->model, keys, block->layer, usual);
}

static inline int64_t bq_needed(const bq_block *block, const char *keys)
{
    return bq_key_needed(block->model, keys, block->layer);
}

/* Adds PREFIX.LAYER.MODULE.LEAF, in the scheme that the settings give it. MODULE may be "". */
void bq_add_linear(const bq_block *block, const char *module, const char *leaf, int64_t n,
                   int64_t k);
void bq_add_experts(const bq_block *block, const char *module, const char *leaf, int64_t experts,
                    int64_t n, int64_t k);

void bq_derive_attention(const bq_block *block);
void bq_derive_linear_attention(const bq_block *block);
void bq_derive_mamba(const bq_block *block);
void bq_derive_convolution(const bq_block *block);
void bq_derive_recurrence(const bq_block *block);
/* The heads of a Mamba 2 mixer, its groups, and the rows of B or C. No heads for any other. */
typedef struct bq_mamba {
    int64_t heads, groups, state;
} bq_mamba;
bq_mamba bq_mamba_of(bq_model *model, int64_t layer);
void bq_derive_dense(const bq_block *block);
bq_function bq_feed_forward_function(bq_model *model);
void bq_derive_sparse(const bq_block *block);
/* Whichever of those two the layer has. */
void bq_derive_feed_forward(const bq_block *block);

/* ---- choice.c ---- */

/* What becomes of a matrix. Those before BQ_ELSEWHERE are the language model's. */
typedef enum bq_fate {
    BQ_TAKEN,
    BQ_UNQUANTIZED,
    BQ_KEPT,   /* by the engine */
    BQ_RAGGED, /* it stays in floats, since its k is not whole blocks */
    BQ_ELSEWHERE,
    BQ_UNNAMED,
} bq_fate;

/* Gives the matrix the scheme that it will have. */
bq_fate bq_fate_of(const bq_parts *parts, const bq_model_options *options, bool model_is_quantized,
                   bq_matrix *matrix);
/* Those that are taken, for free(). Warns of the others. */
bq_matrices bq_choose_matrices(bq_model *model, const bq_model_options *options);
#define BQ_KEPT_BY_ENGINE "leaving out modules that the engine runs without libbq"

/* ---- fuse.c ---- */

/* The products that run in place of a module and its siblings. None, if it runs alone. */
typedef struct bq_joined {
    const char *leaf; /* of the whole's name */
    const bq_matrix *first;
    bq_matrix runs[BQ_MOST_FUSED_PARTS];
    size_t count;
} bq_joined;

bq_joined bq_fuse(bq_model *model, const bq_model_options *options, bq_matrices siblings,
                  const bq_matrix *part);
bool bq_are_alike(const bq_matrix *a, const bq_matrix *b);
bool bq_ends_inside_block(const bq_scheme *scheme, int64_t n);
bool bq_has_tensor_scale(const bq_matrix *matrix);

/* ---- parallel.c ---- */

/* Makes each matrix the first or last rank's share of it. A refusal lists the numbers of ranks that
 * work. */
bq_status bq_divide_among_ranks(bq_model *model, const bq_model_options *options, bool last_rank,
                                bq_matrix *matrices, size_t count);

#endif
