/* Runs the cases of gather.c or floats.c on the device that is named. */
#include "tests/conformance/hip/cases.h"

enum { EXIT_SKIP = 77 };

int main(int count, char **arguments)
{
    if (count != 2 || bq_context_create(arguments[1], &context) != BQ_OK) {
        printf("skipped: %s\n", count == 2 ? bq_last_error() : "no device was named");
        return EXIT_SKIP;
    }
    const struct CMUnitTest tests[] = { LAYER_TEST(test_cases) };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    bq_context_destroy(context);
    return failures != 0;
}
