/* hip_matrix, as the maker of the matmuls in the chains of cuda/experts/experts.h. */
#ifndef BQ_HIP_EXPERTS_ENGINE_H
#define BQ_HIP_EXPERTS_ENGINE_H

#include "cuda/experts/hooks.h"
#include "hip/matrix/plan.h"

#define MATMUL_AXES(prefix)                                                                        \
    BQ_AXIS(prefix "strips", 1, 2), BQ_AXIS(prefix "row_waves", 1, 2, 4, 8),                       \
        BQ_AXIS(prefix "k_groups", 1, 2, 4, 8), BQ_AXIS(prefix "records", 1, 2, 4)

static const bq_engine engine = { .family = &bq_hip_matrix, .launch = bq_matrix_launch_step };

#endif
