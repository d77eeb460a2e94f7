#ifndef BQ_TESTS_OPERATIONS_H
#define BQ_TESTS_OPERATIONS_H

#include "tests/support/layers.h"

extern bool few; /* kernels, for a slow compiler */

int run_affine_tests(void);
int run_embedding_tests(void);

#endif
