/*
 * Affine weights within cuda_records.1. They are not cut into records: the canonical codes come
 * first, and the canonical scales are the tail.
 */
#ifndef BQ_GPU_AFFINE_H
#define BQ_GPU_AFFINE_H

#include "gpu/records/records.h"

size_t bq_gpu_affine_tail_offset(const bq_problem *problem);
/* The layout's hooks for these formats. */
extern const bq_layout bq_gpu_affine_storage;

#endif
