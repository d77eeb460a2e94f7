/*
 * A contender in bench_cpu: something that can be called on one of several copies of its weights.
 */
#ifndef BQ_TESTS_CPU_BENCH_H
#define BQ_TESTS_CPU_BENCH_H

#include "bq.h"

enum { COLD_BYTES = 192 << 20, MOST_COPIES = 64 };

typedef struct contender {
    const char *name, *plan;
    bq_format format;
    bq_dtype dtype;
    int64_t tokens;
    void (*open)(struct contender *self);
    void (*call)(const struct contender *self, int copy);
    bool leaves_threads_spinning;

    bq_context *context;
    const bq_tensor *tensor;
    int threads, copies;
    size_t bytes; /* of one copy */
    void *x, *y, *workspace, *state[MOST_COPIES];
    size_t workspace_bytes;
} contender;

/* Enough copies that each has left the caches before its next turn. */
static inline void size_copies(contender *self, size_t bytes)
{
    size_t copies = COLD_BYTES / bytes + 1;
    self->bytes = bytes;
    self->copies = copies < MOST_COPIES ? (int)copies : MOST_COPIES;
}

/* cpu_llama.c: llama.cpp's MXFP4 product for one token, on plain and on repacked weights. */
void llama_open_plain(contender *self);
void llama_open_repacked(contender *self);
void llama_call(const contender *self, int copy);

#endif
