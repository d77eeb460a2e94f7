/*
 * BQ_MISS_LOG.
 */
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"
#include "tests/support/backends/mock_table.h"

#define LINE(tokens)                                                                               \
    "{\"activation\":\"bf16\",\"experts\":0,\"format\":\"nvfp4\",\"hidden\":0,"                    \
    "\"intermediate\":0,\"k\":64," tokens "\"n\":8,\"op\":\"dense\","                              \
    "\"quantize_activations\":false,\"top_k\":0}"

static void test_each_miss_is_logged_once(void **state)
{
    setenv("BQ_MISS_LOG", "misses", 1);
    OK(rebind(&BQ_INIT(bq_op_options, .ignore_tables = true)));
    assert_false(file_exists("misses"));
    for (int i = 0; i < 2; i++) {
        OK(rebind(NULL));
        FAILS(rebind(&BQ_INIT(bq_op_options, .max_tokens = 16, .strict = true)), BQ_ERR_MISS, "");
    }
    OK(bq_context_add_table(the.context, &bq_table_mock));
    OK(rebind(&BQ_INIT(bq_op_options, .max_tokens = 32)));
    assert_string_equal(file_read("misses", NULL), LINE("") "\n" LINE("\"max_tokens\":16,") "\n");
}

static void test_a_log_that_was_edited(void **state)
{
    static const char *const cases[][2] = {
        { LINE("") "\r\n", LINE("") "\r\n" },
        { LINE(""), LINE("") },
        { "# mine", "# mine\n" LINE("") "\n" },
        { "", LINE("") "\n" },
    };
    setenv("BQ_MISS_LOG", "misses", 1);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        file_write("misses", cases[i][0]);
        OK(rebind(NULL));
        assert_string_equal(file_read("misses", NULL), cases[i][1]);
    }
}

static void test_a_log_that_cannot_be_written_is_explained(void **state)
{
    setenv("BQ_MISS_LOG", "absent/misses", 1);
    OK(rebind(NULL));
    expect_text(choice_at(1).reason, "BQ_MISS_LOG absent/misses: No such file");
}

enum { DISTINCT = 100 };

static void *miss_many(void *unused)
{
    for (int tokens = 1; tokens <= DISTINCT; tokens++) {
        bq_op *op = NULL;
        bq_op_options options = BQ_INIT(bq_op_options, .max_tokens = tokens, .strict = true);
        if (bq_op_bind(the.weight, &the.problem, &options, &op) != BQ_ERR_MISS)
            return "a strict binding did not miss";
    }
    return NULL;
}

static void test_processes_and_threads_share_a_log(void **state)
{
    setenv("BQ_MISS_LOG", "misses", 1);
    pid_t children[3];
    for (size_t i = 0; i < BQ_COUNT(children); i++)
        if ((children[i] = fork()) == 0)
            _exit(miss_many(NULL) != NULL);
    run_in_threads(miss_many, 3);
    for (size_t i = 0; i < BQ_COUNT(children); i++) {
        int status = -1;
        assert_int_equal(waitpid(children[i], &status, 0), children[i]);
        assert_int_equal(status, 0);
    }
    const char *want = "";
    for (int tokens = 1; tokens <= DISTINCT; tokens++)
        want = text_format("%s" LINE("\"max_tokens\":%d,") "\n", want, tokens);
    assert_string_equal(file_read("misses", NULL), want);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(test_each_miss_is_logged_once),
        MOCK_TEST(test_a_log_that_was_edited),
        MOCK_TEST(test_a_log_that_cannot_be_written_is_explained),
        MOCK_TEST(test_processes_and_threads_share_a_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
