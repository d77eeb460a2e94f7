/* What `bqtune shapes` lists, in a form that fits a table of cases. */
#ifndef BQ_TESTS_MODEL_PROBLEMS_H
#define BQ_TESTS_MODEL_PROBLEMS_H

#include "tests/support/models.h"

/*
 * `wanted` is all the rows, in any order, each as its count, operation, format and the sizes that
 * it has: "2 dense nvfp4 64 32; 1 moe mxfp4 8 2 64 32 1". The options are separated by spaces.
 * Returns the warnings.
 */
const char *expect_problems(const char *model, const char *options, const char *wanted);
void expect_no_problems(const char *model, const char *options, const char *cause);

#endif
