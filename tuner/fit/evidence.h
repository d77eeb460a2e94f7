/* What a database has measured on one device by one method, as a cost model is fitted to it. */
#ifndef BQ_TUNER_FIT_EVIDENCE_H
#define BQ_TUNER_FIT_EVIDENCE_H

#include "bq_costs.h"
#include "bq_plans.h"
#include "tuner/base/memory.h"
#include "tuner/store/store.h"

typedef struct bq_sample {
    bq_plan plan;
    double log_us; /* comparable with the others of its contest */
    double rounds;
    uint64_t models; /* a bit for each of the constants' models that its estimate reads */
    size_t serial;   /* samples are numbered in the order of their first timings */
} bq_sample;

/* The plans that were timed for one problem, in one layout, at one token count. */
typedef struct bq_contest {
    bq_problem problem;
    const bq_layout *layout;
    int64_t problem_id, tokens;
    size_t shape; /* numbered from 0; problems of much the same size share it */
    bq_sample *samples;
    size_t count;
} bq_contest;

/* Set the first three members, and zero the rest. */
typedef struct bq_evidence {
    const bq_device *device; /* offline */
    const bq_constants *shipped;
    bool dependent_launch;

    bq_contest *contests;
    size_t contest_count, sample_count;
    bq_numbering contest_numbers, shapes;
    int64_t last_id; /* of the measurements read */
} bq_evidence;

/* Takes in the timings that hold in the run's environment, and are new since the last call. */
bq_status bq_evidence_read(bq_evidence *evidence, const bq_db_run *run);
void bq_evidence_free(bq_evidence *evidence);

/* The logarithm of a sample's estimate, which is always finite. */
double bq_sample_estimate(const bq_evidence *evidence, const bq_contest *contest,
                          const bq_sample *sample, const bq_constants *constants);

#endif
