/* The hip_experts_dequant family: decode the active experts, then the inline kernel with nothing
 * left to decode. rocBLAS has no GEMM whose groups are on the device. */
#define FAMILY bq_hip_experts_dequant
#define STRATEGY BQ_STRATEGY_DEQUANT
#include "hip/experts/sorted.h"
