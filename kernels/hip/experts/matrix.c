/* The hip_experts_matrix family: experts on the inline kernel. */
#define FAMILY bq_hip_experts_matrix
#define STRATEGY BQ_STRATEGY_INLINE
#include "hip/experts/sorted.h"
