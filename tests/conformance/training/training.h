/* What the tests of training share. Device memory lasts until a test ends: register with
 * DEVICE_TEST. */
#ifndef BQ_TESTS_TRAINING_H
#define BQ_TESTS_TRAINING_H

#include "bq_training.h"
#include "tests/support/layers.h"

extern bool few; /* of the plans and sizes, for an emulator */

/* Device memory between guards, `shift` bytes past an aligned address. NULL gives NaN in any type.
 */
void *to_device(const void *from, size_t bytes, size_t shift);
void *from_device(const void *from, size_t bytes);
int check_guards_and_free(void **state);
#define DEVICE_TEST(function) cmocka_unit_test_teardown(function, check_guards_and_free)

int run_gradient_tests(void);
int run_master_tests(void);

#endif
