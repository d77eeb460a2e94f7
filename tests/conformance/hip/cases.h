/* A test program that main.c starts. */
#ifndef BQ_TESTS_HIP_CASES_H
#define BQ_TESTS_HIP_CASES_H

#include "tests/support/layers.h"

void test_cases(void **state);

#endif
