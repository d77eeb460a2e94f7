/* Embeddings and affine weights on one device: test_operations DEVICE [--few] */
#include "operations.h"

enum { EXIT_SKIP = 77 };

bool few;

int main(int count, char **arguments)
{
    few = count == 3 && strcmp(arguments[2], "--few") == 0;
    if (count != 2 + few) {
        fputs("usage: test_operations DEVICE [--few]\n", stderr);
        return 2;
    }
    if (bq_context_create(arguments[1], &context) != BQ_OK) {
        printf("skipped: %s\n", bq_last_error());
        return EXIT_SKIP;
    }
    int failures = run_embedding_tests() + run_affine_tests();
    bq_context_destroy(context);
    return failures != 0;
}
