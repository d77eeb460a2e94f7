/*
 * The cpu_layer families run every problem that is not plain. Each sorts the rows by expert, and
 * hands an expert's rows, as floats, to one dense family. A dense problem is a single expert.
 * Quantized activations are emulated: the floats are then what their codes stand for.
 */
#ifndef BQ_CPU_LAYER_LAYER_H
#define BQ_CPU_LAYER_LAYER_H

#include "cpu/cpu.h"

/* A pick is a row of y, or for moe one of a token's top_k. Expert e has picks[starts[e]] onwards.
 */
typedef struct bq_cpu_groups {
    int32_t *starts; /* [experts + 1] */
    int32_t *picks;  /* ascending within a group; those that are skipped are left out */
} bq_cpu_groups;

typedef struct bq_cpu_layer {
    bq_family family;
    const bq_family *dense;
    char name[48], code[48];
} bq_cpu_layer;

static inline const bq_family *bq_cpu_dense_of(const bq_site *site)
{
    return ((const bq_cpu_layer *)site->family)->dense;
}

/* families.c */
const bq_family *bq_cpu_layer_derive(const bq_family *dense, bq_cpu_layer *layer);

/* groups.c */
void bq_cpu_group(const bq_geometry *sizes, const bq_call *call, const bq_cpu_groups *groups);
int64_t bq_cpu_x_row(const bq_geometry *sizes, const bq_call *call, int64_t pick); /* or -1 */

/* launch.c */
bq_problem bq_cpu_layer_part(const bq_problem *problem, int64_t part);
size_t bq_cpu_layer_workspace(const bq_instance *instance, int64_t tokens);
bq_status bq_cpu_layer_launch(const bq_instance *instance, const bq_call *call, bq_stream stream);

#endif
