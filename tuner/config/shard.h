/* One of N parts of a config. Problems are dealt in turn, so every machine finds the same parts. */
#ifndef BQ_TUNER_CONFIG_SHARD_H
#define BQ_TUNER_CONFIG_SHARD_H

#include "tuner/config/config.h"

enum { BQ_MOST_SHARDS = 10000 };

/* `number` is from 1 to `count`. All zero stands for the whole config. */
typedef struct bq_shard {
    size_t number, count;
} bq_shard;

/* "I/N". Shard 0 is shard N, so that a scheduler may count from either end. */
bq_status bq_shard_parse(const char *text, bq_shard *shard);

/* Borrows from `whole`, but for the array of workloads, which is for free() and may be empty. */
bq_config bq_shard_config(const bq_config *whole, bq_shard shard);

/* FOLDER/NAME.I-of-N.db, or FOLDER/NAME.db for the whole. For free(). */
char *bq_shard_database(const char *folder, const char *name, bq_shard shard);

#endif
