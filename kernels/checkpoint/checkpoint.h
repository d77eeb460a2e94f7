/* What the files of this folder share. */
#ifndef BQ_CHECKPOINT_PRIVATE_H
#define BQ_CHECKPOINT_PRIVATE_H

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "bq_checkpoint.h"
#include "bq_driver.h"
#include "bq_format.h"

/* The limits that docs/checkpoints.md states. */
enum {
    BQ_MAX_JSON_BYTES = 100000000,
    BQ_MAX_ARRAYS = 2000000,
    BQ_MAX_SHARDS = 10000,
    BQ_MAX_RANK = 8,
    BQ_MAX_NAME_BYTES = 1024,
    BQ_MAX_PATTERNS = 100000,
};

/* bq_fail, written so that an analyzer can see that the result is not BQ_OK. */
#define BQ_REFUSE(...) (bq_fail(BQ_ERR_INPUT, __VA_ARGS__), BQ_ERR_INPUT)

static inline bool bq_ends_with(const char *text, const char *end)
{
    size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcmp(text + length - end_length, end) == 0;
}

/* ---- files.c ---- */

typedef struct bq_mapping {
    char *path;
    const char *bytes;
    size_t count;
} bq_mapping;

/* Unmap it whether or not this succeeds. */
bq_status bq_map_file(const char *folder, const char *name, bq_mapping *file);
void bq_unmap_file(bq_mapping *file);
/* Lets go of the pages around a range. They come back if they are read again. */
void bq_release_pages(const bq_mapping *file, const char *start, size_t bytes);
bool bq_file_exists(const char *folder, const char *name);
/* Whether a name in the folder, other than a hidden one, fits one of the shell patterns. */
bool bq_has_file_like(const char *folder, const char *patterns);

/* ---- hub.c ---- */

/* For a repository in Hugging Face's cache, or its id: a path to free. NULL for any other path. */
bq_status bq_find_snapshot(const char *path, char **snapshot);

/* ---- json.c ---- */

/* An object as Python's json module writes it. NULL, with no failure, if the file is absent. */
bq_status bq_read_json(const char *folder, const char *name, json_t **object);
/* A member's text, or "" if it is anything else. */
const char *bq_json_text(const json_t *object, const char *key);

/* ---- safetensors.c ---- */

typedef struct bq_stored_array {
    bq_array array;
    const bq_mapping *shard;
    int64_t shape[BQ_MAX_RANK];
} bq_stored_array;

/* Checks a file's header, and adds its arrays. `index` is the weight map, or NULL. */
bq_status bq_read_shard(bq_checkpoint *checkpoint, const bq_mapping *shard, const char *name,
                        const json_t *index);
/* Puts "FILE: tensor "NAME": " before the message of a failure. */
bq_status bq_blame(bq_status status, const bq_array *array);

/* ---- metadata.c ---- */

/* Checks and removes the settings in a header's metadata, and keeps the rest. */
bq_status bq_read_metadata(bq_checkpoint *checkpoint, json_t *metadata);
bq_status bq_check_comfy_marker(const bq_array *array);

/* ---- screen.c ---- */

/* Refuses a key, at any depth, that changes what stored weights mean. */
bq_status bq_screen_settings(json_t *settings);
/* The same, but for the outermost keys that are one of `judged`. */
bq_status bq_screen_others(json_t *settings, const char *judged);
/* Whether a name speaks of such a change. */
bool bq_is_suspect(const char *name);
/* False for null, false, 0, words such as "none", what is empty, and an object of those. */
bool bq_is_set(json_t *value);
/* Shell patterns, with spaces between them. Case is ignored. */
bool bq_is_one_of(const char *text, const char *patterns);

/* ---- shards.c ---- */

/* Finds and reads the folder's files, or the file or index named, and sorts the arrays. */
bq_status bq_read_shards(bq_checkpoint *checkpoint, const char *only);

/* ---- rules.c ---- */

typedef enum bq_match {
    BQ_MATCH_NAME,  /* the whole name; or after "re:", a regular expression for its start */
    BQ_MATCH_PATH,  /* whole components anywhere in the name, with shell wildcards */
    BQ_MATCH_BELOW, /* the name or a parent of it */
} bq_match;

typedef struct bq_rule {
    bq_match match;
    const char *pattern; /* in the config, or a literal; not kept for an expression */
    void *expression;
    bool skips;
    bq_scheme scheme;
} bq_rule;

/* How integers lie in words; integers.c has each. */
typedef enum bq_packing {
    BQ_PACKING_ROWS = 0,
    BQ_PACKING_GPTQ,
    BQ_PACKING_GPTQ_UNSURE, /* of whether a zero point of 0 has borrowed */
    BQ_PACKING_GPTQ_V2,
    BQ_PACKING_AWQ,
} bq_packing;

/* How a file's scales lie. A block's size is 0 where it spans the matrix. */
typedef struct bq_scale_grid {
    int64_t block_rows, block_columns;
    bool exponents; /* declared to be powers of two, whatever their dtype */
    bool swizzled;  /* in tiles of 128 by 4 */
} bq_scale_grid;

/* Skips come first, then names, then patterns in order, and last the kind's default. */
typedef struct bq_rules {
    bq_rule *items;
    size_t count;
    json_t *names;    /* positions in `items` of the rules that need no matching */
    json_t *patterns; /* and of the others */
    bq_scheme defaults[BQ_MODULE_ROUTER + 1];
    bq_scheme plain;
    bq_packing packing;
    bq_scale_grid grid;   /* as declared, if its blocks are several of a format's; or zeros */
    char unfamiliar[160]; /* why to refuse the model unless its tensors decide; or "" */
} bq_rules;

/* With no scheme, the rule skips the module. */
bq_status bq_add_rule(bq_rules *rules, bq_match match, const char *pattern,
                      const bq_scheme *scheme);
bq_status bq_add_skips(bq_rules *rules, bq_match match, const json_t *settings, const char *key);
/* The scheme of a module that is known to be quantized, so that no skip list applies. */
const bq_scheme *bq_rules_expect(const bq_rules *rules, const char *name);
void bq_rules_free(bq_rules *rules);

/* ---- dialects.c, and a file for each that needs one ---- */

json_t *bq_find_settings(json_t *config); /* NULL if it has none */
bq_status bq_read_dialect(bq_checkpoint *checkpoint);
bq_status bq_read_modelopt(bq_rules *rules, json_t *settings);
bq_status bq_read_modelopt_layers(bq_rules *rules, json_t *settings);
bq_status bq_read_compressed_tensors(bq_rules *rules, json_t *settings);
bq_status bq_read_quark(bq_rules *rules, json_t *settings);
bq_status bq_read_mlx(bq_rules *rules, json_t *settings);
bq_status bq_read_gptq(bq_rules *rules, json_t *settings);
bq_status bq_read_awq(bq_rules *rules, json_t *settings);
bq_status bq_read_auto_round(bq_rules *rules, json_t *settings);
/* Lets the name under `key` pass for now, with a guess. The check follows, once modules are found.
 */
bq_status bq_admit_unfamiliar(bq_rules *rules, json_t *settings, const char *key,
                              bq_scheme *scheme);
bq_status bq_check_unfamiliar(const bq_checkpoint *checkpoint);

/* fp8_block for [128, 128], and mxfp8 for [1, 32]. */
bq_status bq_read_block_size(const json_t *size, bq_scheme *scheme);

static inline bq_scheme bq_scheme_of(bq_format format)
{
    return (bq_scheme){ .storage = BQ_STORAGE_FORMAT, .format = format };
}

/* The MX formats have no place for a calibrated scale. */
static inline void bq_declare_activations(bq_scheme *scheme, bq_activation_scheme declared)
{
    bool mx = scheme->format == BQ_FORMAT_MXFP8 || scheme->format == BQ_FORMAT_MXFP4;
    scheme->activations = declared && mx ? BQ_ACTIVATIONS_DYNAMIC : declared;
}

/*
 * FP8 inputs to 4-bit weights, of which so many columns share a scale. Any other number means a
 * row, which also stands in for a calibrated scale: it is finer, and never clips.
 */
static inline void bq_declare_fp8_inputs(bq_scheme *scheme, long long columns)
{
    const bq_format_info *info = bq_format_describe(scheme->format);
    if (scheme->storage != BQ_STORAGE_FORMAT || info->code_bits != 4 || scheme->reordered)
        return;
    bool blocks = columns == 32 && info->k_multiple % 32 == 0;
    scheme->activation_format = blocks           ? BQ_X_FORMAT_MXFP8
                                : columns == 128 ? BQ_X_FORMAT_FP8_BLOCK
                                                 : BQ_X_FORMAT_FP8_CHANNEL;
}

/* ---- modules.c, resolve.c, extras.c and orientation.c ---- */

/* What a stored tensor scale is. */
typedef enum bq_scale_sense {
    BQ_SENSE_FACTOR = 0,
    BQ_SENSE_DIVISOR,
    BQ_SENSE_MAGNITUDE, /* the largest of the matrix */
} bq_scale_sense;

typedef struct bq_stored_module {
    bq_module module;
    bq_scheme scheme;
    bq_scale_sense sense;
    bq_packing packing;
    const bq_array *shape; /* as compressed-tensors records it; or NULL */
    bq_scale_grid grid;    /* what is declared, and once it is resolved, what is so */
    int64_t chunks;        /* runs of rows that were quantized apart, and end inside blocks; or 0 */
    bool may_lack_tensor_scale;
} bq_stored_module;

bq_status bq_find_modules(bq_checkpoint *checkpoint);
/* Works out the scheme and shape of quantized arrays. `expected` is what the config says. */
bq_status bq_resolve_module(bq_stored_module *stored, const bq_scheme *expected);
/* Takes a resolved stack for one that is stored K first. False if its scales do not fit that. */
bool bq_turn_k_first(bq_stored_module *stored);
bq_status bq_resolve_torchao(const bq_checkpoint *checkpoint, bq_stored_module *stored);
void bq_drop_torchao_metadata(json_t *metadata);
/* Whether the shape is [matrices, rows, columns], once sizes of 1 are dropped from both. */
bool bq_has_grid(const bq_array *array, int64_t matrices, int64_t rows, int64_t columns);
bool bq_is_one_for_each_matrix(const bq_module *module, const bq_array *array);
bq_status bq_refuse_foreign(const bq_array *array);
/* These two, once the modules are sorted. */
bq_status bq_account_for_extras(bq_checkpoint *checkpoint);
bq_status bq_settle_orientation(bq_checkpoint *checkpoint);

static inline bool bq_is_torchao(const bq_module *module)
{
    return bq_ends_with(module->codes->name, "._weight_qdata");
}

static inline int64_t bq_blocks(int64_t extent, int64_t block)
{
    return block ? (extent + block - 1) / block : 1;
}

static inline bool bq_array_is(const bq_array *array, const char *dtype)
{
    return strcmp(array->dtype, dtype) == 0;
}

static inline int64_t bq_array_elements(const bq_array *array)
{
    return (int64_t)(array->bytes * 8 / (size_t)array->element_bits);
}

/* ---- integers.c, rearrange.c and read.c ---- */

/* A group of -1 is a whole row. */
bq_status bq_integer_scheme(long long bits, long long group, bool symmetric, bq_scheme *scheme);
bq_status bq_resolve_integers(bq_stored_module *stored, const bq_scheme *expected);
/* Fills an allocated tensor, with its columns sorted by group. */
bq_status bq_read_integers(const bq_module *module, int64_t matrix, int64_t first_row,
                           bq_tensor *tensor);
void bq_read_codes_k_first(const bq_module *module, int64_t matrix, int64_t first_row,
                           bq_tensor *tensor);
bq_status bq_read_rearranged_scales(const bq_module *module, int64_t matrix, int64_t first_row,
                                    bq_tensor *tensor);
void bq_release_array(const bq_array *array, size_t offset, size_t bytes);

/* ---- checkpoint.c ---- */

struct bq_checkpoint {
    char *folder, *config_text, *settings_text, *metadata_text;
    json_t *config, *metadata;
    json_t *settings; /* in the config, or NULL */
    const char *dialect;
    bq_rules rules;
    bq_mapping *shards;
    size_t shard_count;
    bq_stored_array **arrays;
    size_t array_count;
    bq_stored_module **modules;
    size_t module_count;
};

#endif
