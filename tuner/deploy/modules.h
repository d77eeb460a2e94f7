/*
 * What a model's total is made of. Every module of the language model is one of these kinds:
 *
 *     tuned        its problem's time, by the table
 *     unquantized  the baseline's time, as for a head or a router
 *     no kernel    quantized, but not by libbq; the baseline's time stands in, as an estimate
 *     left out     either of those two, where there is no baseline
 *     lookup       an embedding, which counts for its memory
 *
 * The baseline is a GEMM on unquantized weights: the `resident` strategy.
 */
#ifndef BQ_TUNER_DEPLOY_MODULES_H
#define BQ_TUNER_DEPLOY_MODULES_H

#include "tuner/config/config.h"
#include "tuner/store/store.h"
#include "tuner/worker/worker.h"

/* ---- modules.c ---- */

/* False for a form that the device lacks. */
bool bq_model_is_listed(const bq_config_model *model);
/* Each count costs a timing of each shape, so a long list keeps its ends and its powers of two. */
bool bq_count_is_reported(const bq_config_model *model, size_t index);
/* As bq_db_model takes them, for free(). */
char *bq_counts_json(const bq_config_model *model);
char *bq_modules_json(const bq_config_model *model, bool device_has_baseline);

/* ---- baseline.c ---- */

enum { BQ_SHAPE_BYTES = 192 };

bool bq_has_baseline(bq_worker *worker);
/* False for a lookup, and for experts of which a token picks an unknown number. */
bool bq_takes_baseline(const bq_config_layer *layer);
/* Layers with the same words have the same baseline. Returns `shape`. */
const char *bq_baseline_shape(const bq_config_layer *layer, char shape[BQ_SHAPE_BYTES]);
/* Times one call of row->tokens rows, and sets the row's figures, family and type. */
bq_status bq_baseline_time(bq_worker *worker, const bq_config_layer *layer, bq_db_baseline *row);

#endif
