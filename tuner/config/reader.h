/*
 * What the files of this folder share: a YAML document, and typed access to its nodes.
 *
 * The reader keeps its first mistake. After that every function does nothing and returns a harmless
 * value, as it does for a NULL node, so a caller reads straight through and asks once at the end.
 */
#ifndef BQ_TUNER_CONFIG_READER_H
#define BQ_TUNER_CONFIG_READER_H

#include <jansson.h>
#include <yaml.h>

#include "config.h"
#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/base/words.h"
#include "tuner/model/model.h"

/* The limits that docs/config.md states. */
enum {
    BQ_CONFIG_MAX_BYTES = 4 << 20,
    BQ_CONFIG_MAX_DEPTH = 16,
    BQ_CONFIG_MAX_ANCHORS = 1000,
    BQ_CONFIG_MAX_ALIASES = 20000,
    BQ_CONFIG_MAX_DIRECTIVES = 16,
    BQ_CONFIG_MAX_NODES = 250000,
    BQ_CONFIG_MAX_EXPANDED = 2000000,
    BQ_CONFIG_MAX_PROBLEMS = 50000,
    BQ_CONFIG_MAX_VALUE_BYTES = 4096,
};

/* What counts towards BQ_CONFIG_MAX_EXPANDED as several values, since it takes as long to read. */
enum { BQ_BYTES_PER_VALUE = 64, BQ_COST_OF_LAYERS = 2000, BQ_COST_OF_OPENING = 4000 };

enum { BQ_DEFAULT_MAX_TOKENS = 8192 };
enum { BQ_PHRASE_BYTES = 768 };

typedef struct bq_reader {
    const bq_config_source *source;
    char *written; /* the config that a model stands for, or NULL */
    bq_config *config;
    bq_status status;
    size_t line;                       /* of the mistake; 0 if it has none */
    char message[2 * BQ_PHRASE_BYTES]; /* kept here, since later calls to libbq replace its own */
    yaml_document_t document;
    bool loaded;
    size_t expanded;   /* values visited and produced, which aliases and products multiply */
    json_t *positions; /* in config->workloads, by canonical JSON */
} bq_reader;

typedef const yaml_node_t bq_node;

/* ---- config.c ---- */

extern const char *const bq_config_keys[];

/* ---- allowed.c ---- */

bool bq_is_allowed_folder(const char *path, const char *allowed);

/* ---- document.c ---- */

/* Sets config->text. Returns the root; or NULL for a miss log, as after a mistake. */
bq_node *bq_read_document(bq_reader *reader);

/* ---- nodes.c ---- */

size_t bq_node_line(bq_node *node);
void bq_refuse(bq_reader *reader, size_t line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* "WHAT is VALUE; expected EXPECTED" */
void bq_refuse_value(bq_reader *reader, bq_node *node, const char *what, const char *expected);
/* Counts towards BQ_CONFIG_MAX_EXPANDED. False after any mistake. */
bool bq_expand(bq_reader *reader, size_t line, size_t values);

/* The keys that a mapping may have. Lists of names end with NULL. */
typedef struct bq_keys {
    const char *what; /* "a workload" */
    const char *const *names;
    bool (*ignored)(const char *key); /* optional */
    const char *const *misplaced;     /* optional: keys that people put here by mistake */
    const char *advice;               /* for those */
} bq_keys;

/* Sets values[i], which starts as NULL, to the value of names[i]. Follows merge keys. */
void bq_read_mapping(bq_reader *reader, bq_node *node, const bq_keys *keys, bq_node **values);

/* In any mapping of the document, even one that nothing reads. */
void bq_refuse_duplicates(bq_reader *reader);

/* A list that is not empty, or one value in its place. The item is NULL past the end. */
bq_node *bq_read_item(bq_reader *reader, bq_node *node, const char *what, size_t index);

/* ---- values.c ---- */

/* NULL unless it is a scalar with something in it. */
const char *bq_node_text(bq_node *node);
const char *bq_read_text(bq_reader *reader, bq_node *node, const char *what, const char *expected);
int64_t bq_read_integer(bq_reader *reader, bq_node *node, const char *what, int64_t least,
                        int64_t most);
double bq_read_positive(bq_reader *reader, bq_node *node, const char *what);
double bq_read_duration(bq_reader *reader, bq_node *node, const char *what);
bq_format bq_read_format(bq_reader *reader, bq_node *node);
bool bq_read_boolean(bq_reader *reader, bq_node *node, const char *what);
/* The index of a name, whatever its case and punctuation, or of its usual synonym. */
int bq_read_choice(bq_reader *reader, bq_node *node, const char *what, const char *const *names);
/* The same among a bq_format_name or its like, of which the first `count` at most are offered. */
int bq_read_named(bq_reader *reader, bq_node *node, const char *what, const char *(*name)(int),
                  int count);

/* ---- spelling.c ---- */

/* The index of the name that `word` most likely misspells, or -1 if none is close. */
int bq_nearest_word(const char *word, const char *const *names);
/* "a, b or c" */
void bq_list_words(const char *const *names, char phrase[BQ_PHRASE_BYTES]);
/* In quotes, shortened, with control characters made visible. */
void bq_quote_word(const char *word, char phrase[BQ_PHRASE_BYTES]);

/* ---- filter.c ---- */

typedef struct bq_filter_nodes {
    bq_node *strategies, *families, *exclude_families, *axes;
} bq_filter_nodes;

/* The config owns the result. NULL allows everything. */
const bq_filter *bq_read_filter(bq_reader *reader, const bq_filter_nodes *nodes);
void bq_filters_free(bq_filter *filters);

/* ---- routing.c ---- */

/* The config owns the result. NULL is uniform. */
const bq_routing *bq_read_routing(bq_reader *reader, bq_node *node);
/* norms.c: for all of its projections, or else none. */
void bq_fold_norms(bq_config_model *model);

/* counts.c */
bq_status bq_load_counts(const char *path, bq_routing *routing);

/* ---- problems.c ---- */

enum { BQ_RANGE_COUNTS = 32 };

/* A range's ends and the powers of two between them. Returns how many. */
size_t bq_range_tokens(int64_t min, int64_t max, int64_t tokens[BQ_RANGE_COUNTS]);
/* Adds a problem, or merges it with an earlier mention. Copies what it needs. */
void bq_add_workload(bq_reader *reader, size_t line, const bq_workload *mention,
                     const bq_filter *filter);
/* Sorts token counts and drops repeats. Returns how many are left. */
size_t bq_sort_tokens(int64_t *tokens, size_t count);
/* Once all are added: sorts each one's token counts and drops repeats. */
void bq_finish_workloads(bq_config *config);

/* ---- models.c and bare_model.c ---- */

/* Takes a count of modules, their operation and their format. */
#define BQ_LEAVING_OUT "leaving out %lld x %s in %s, which libbq has no kernel to tune for"

/* A path that the config gives, as seen from the config's folder; for free(). */
char *bq_input_path(const bq_reader *reader, const char *given);

typedef struct bq_model_nodes {
    bq_node *model, *format, *activation, *tensor_parallel, *expert_parallel, *fqns, *unfused;
    bq_node *function, *gating, *quantize_activations, *scaling;
    const bq_engine_row *engine;
    bool compare; /* weight-only, and each quantized form that the device has a native kernel for */
} bq_model_nodes;

void bq_read_models(bq_reader *reader, const bq_model_nodes *nodes, const bq_workload *mention,
                    const bq_filter *filter);
/* If the source, found at `path`, is a model, the text of a config for it, for free(). Otherwise
 * NULL. */
bq_status bq_config_for_model(const bq_config_source *source, const char *path, char **text);

/* ---- sequences.c ---- */

void bq_add_model_sequences(bq_config *config);

/* ---- variants.c ---- */

/* Sets the model's `variant`, `setting` and `fqns`. */
void bq_name_variant(bq_config_model *model, const bq_model_nodes *nodes,
                     const bq_model_options *options, const bq_workload *mention);
/* Leaves it no modules. */
void bq_config_model_clear(bq_config_model *model);
void bq_config_models_free(bq_config *config);

/* ---- workload.c and misses.c ---- */

const char *const *bq_workload_keys(void);

void bq_read_workload(bq_reader *reader, bq_node *node);
void bq_read_misses(bq_reader *reader);

/*
 * training.c. The problems that a workload's `backward_override` makes of the given one, which has
 * no sizes yet: each mode of a gradient, or for `grouped` the forward product and both gradients.
 */
enum { BQ_MOST_TRAINING_PROBLEMS = 7 };
size_t bq_read_backward(bq_reader *reader, bq_node *node, const bq_problem *given,
                        bq_problem problems[BQ_MOST_TRAINING_PROBLEMS]);
bq_status bq_config_require_gradients(const bq_config *config, const char *backend);

#endif
