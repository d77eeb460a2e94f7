/*
 * A config, read into a flat list of problems. Reading creates no file and opens no device, so a
 * mistake costs nothing. Every mistake is BQ_ERR_INPUT, with a message that starts "FILE:LINE: ".
 */
#ifndef BQ_TUNER_CONFIG_CONFIG_H
#define BQ_TUNER_CONFIG_CONFIG_H

#include "bq_plans.h"
#include "search/search.h"
#include "tuner/problem/method.h"
#include "tuner/problem/routing.h"

typedef struct bq_filter bq_filter;

/* One distinct problem. Where a config names it several times, tokens and weights add up. */
typedef struct bq_workload {
    bq_problem problem;
    int64_t *tokens; /* ascending, distinct, never empty; a range gives its ends and powers of 2 */
    size_t token_count;
    bool token_range; /* given as a range: the counts in between matter as much */
    double weight;    /* positive; 1 by default */
    const bq_filter **filters;
    size_t filter_count;
    const bq_routing *routing; /* NULL for uniform; each routing of a problem is a workload */
    bool asked_for;            /* by its shape, and not only as part of a model */
    bool if_native;            /* wanted only where the device has a native kernel for it */
} bq_workload;

/* `count` modules of a model, whose names differ only in their numbers. */
typedef struct bq_config_layer {
    char *module;
    int64_t count;
    bq_problem problem;
    int64_t rows_per_token; /* of the problem, for each of the model's tokens */
    const bq_routing *routing;
    bool floats; /* then the problem gives only its sizes */
    bool tied;   /* a head whose weights are the embedding's */
} bq_config_layer;

/* The token count of the layer's problem, when the model is given `tokens`. */
int64_t bq_layer_rows(const bq_config_layer *layer, int64_t tokens);

/*
 * A model that a workload names, in one format, form, activation type and tensor parallelism. One
 * that has no layers is the baseline of those before it, or does not fit its format, or has a form
 * that the device lacks.
 */
typedef struct bq_config_model {
    char *name, *path;
    char *variant; /* the other settings that decide its problems, in words */
    char *setting; /* those that are neither its format nor its form */
    char *fqns;    /* with commas between; or NULL */
    const struct bq_engine_row *engine;
    const char *format; /* as asked for, or else as stored; a baseline's is its activation type */
    const char *stored_as; /* the checkpoint's format, "mixed", or NULL for floats */
    bool converted, baseline, compared, if_native;
    char *note; /* why it does not fit, or which forms the device lacks; or NULL */
    int64_t tensor_parallel;
    int64_t *tokens; /* ascending and distinct */
    size_t token_count;
    bq_config_layer *layers;
    size_t layer_count;
    bq_config_layer *rest; /* in floats; or quantized, but with no kernel to tune */
    size_t rest_count;
} bq_config_model;

/* Such as "W4A16", "W8A8 auto" or "W4A8 fp8_block", for free(). */
char *bq_config_model_form(const bq_config_model *model);

#define BQ_USUAL_MAX_PLANS 16

typedef struct bq_config_call {
    bq_problem problem; /* a dense one */
    bool after_other;   /* another library's kernel runs just before it */
} bq_config_call;

/* Calls that follow one another, over and over: those that a workload lists, or a model's layer. */
typedef struct bq_config_sequence {
    char *name;
    bq_config_call calls[BQ_MAX_CALLS];
    size_t call_count;
} bq_config_sequence;

typedef struct bq_config {
    char *path, *text; /* as given; the file's contents in UTF-8 */
    char *name;        /* usable as part of a file name */
    char *device;      /* lower case; "auto" by default */
    char *expect;      /* lower case, or NULL */
    size_t expect_line;
    double budget_s;        /* 0 if there is none */
    double trial_timeout_s; /* 0 if not given */
    bq_search_kind search;
    uint64_t seed;
    int max_plans; /* 0 for `unlimited` */
    bq_method timing;
    char **plugins; /* absolute paths */
    size_t plugin_count;
    bq_workload *workloads; /* in the order of first mention; never empty */
    size_t workload_count;
    size_t left_out_count; /* of further workloads, which the back end cannot run */
    bq_routing **routings;
    size_t routing_count;
    bq_config_model *models;
    size_t model_count;
    bq_config_sequence *sequences; /* the listed ones first */
    size_t sequence_count;
    bq_filter *filters; /* owns those that the workloads point to */
} bq_config;

/* Reads a config (a file, or a shipped one by name), a miss log or a model. Loads its plug-ins. */
bq_status bq_config_load(const char *path, bq_config **config);

typedef struct bq_config_source {
    const char *path;
    const char *plugin; /* optional: loaded before the config's own, and listed with them */
    /* Optional: a submitted config, in place of the file's contents. It may name no plug-in. */
    const char *submitted;
    size_t submitted_bytes;
    const char *allowed; /* the folders whose models it may name, with colons between; or NULL */
    const struct bq_model_arguments *model; /* optional: for a path that is a model */
} bq_config_source;

/* Whether every folder of such a list is an absolute path that exists. */
bq_status bq_config_check_allowed(const char *allowed);

bq_status bq_config_read(const bq_config_source *source, bq_config **config);
void bq_config_free(bq_config *config);

/*
 * Leaves out the modules of models that have no kernel, with a warning, and the compared forms that
 * have no native one. Fails if that is all.
 */
bq_status bq_config_fit_device(bq_config *config, const bq_context *offline);
/* Whether that may leave it out, on some device of this back end. */
bool bq_workload_is_left_out(const bq_workload *workload, const char *backend);

/* What a database knows it by: the problem's JSON, with the name of any routing but uniform. */
bq_status bq_workload_to_json(const bq_workload *workload, char json[BQ_JSON_BYTES]);

/* By `strategies`, `families`, `exclude_families` and `axes`. Any one mention may allow it. */
bool bq_workload_allows_family(const bq_workload *workload, const bq_family *family);
bool bq_workload_allows(const bq_workload *workload, const bq_plan *plan);

#endif
