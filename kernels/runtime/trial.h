/*
 * A trial's inputs. Each token of a call is one of a few samples, in all that belongs to it: its
 * row of x, its scales and its routing. So the reference answers the samples alone, and that
 * judges every output of a call of any length.
 */
#ifndef BQ_RUNTIME_TRIAL_H
#define BQ_RUNTIME_TRIAL_H

#include "runtime/runtime.h"

/* A group's samples share an expert: the first, the middle one or the last. */
enum { BQ_GROUPS = 3, BQ_GROUP_SAMPLES = 2, BQ_SAMPLES = BQ_GROUPS * BQ_GROUP_SAMPLES };

/* One of a call's arrays. */
typedef struct bq_operand {
    size_t member;     /* its place in bq_args */
    bool per_token;    /* then `values` has a row for each sample */
    size_t bytes;      /* of a row, or else of all */
    char *values;      /* on the host */
    char *laid, *sent; /* as the call under way has it: on the host if per_token, on the device */
} bq_operand;

struct bq_trial {
    bq_problem problem; /* of one form, which the site points at */
    bq_site site;
    bq_geometry sizes;
    bq_stream stream;
    bool has_stream;
    bq_inputs inputs;
    bq_drawn_parts parts;
    bq_weight *weight;
    bq_operand operands[8];
    size_t operand_count;
    int64_t x_stride;
    bq_answer *answers[2]; /* of the samples, without and with biases; NULL until needed */
};

static inline int64_t bq_group_expert(const bq_trial *trial, int64_t group)
{
    return group * (trial->sizes.experts - 1) / (BQ_GROUPS - 1);
}

#endif
