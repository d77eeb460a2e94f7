/*
 * Properties that hold for any problem, tried on random ones: test_properties DEVICE [SEED [DRAWS]]
 * The other suites choose their cases; these find the combinations that nobody chose.
 */
#ifndef BQ_TESTS_PROPERTIES_H
#define BQ_TESTS_PROPERTIES_H

#include "tests/support/layers.h"

extern int draws; /* problems for each property */

/* From 1 to `most`: often small, and often at or beside a power of two. */
int64_t random_extent(int64_t most);
/* Any that the context's device has a plan for. */
bq_problem random_problem(void);
/* A legal plan for the site's problem. Sets the site's layout, unless it has one. */
bq_plan random_plan(bq_site *site);

void test_a_legal_plan_gives_the_reference(void **state);
void test_unpacking_undoes_packing(void **state);
void test_lookup_agrees_with_the_database(void **state);

#endif
