#include "tests/support/run.h"
#include "tests/support/check.h"

#include <poll.h>
#include <unistd.h>

enum { PATIENCE_MS = 60000, POLL_MS = 5 };

void configure(const char *fake, const char *keys, const char *workload)
{
    assert_int_equal(setenv("BQ_FAKE", fake, 1), 0);
    file_write("t.yaml", text_format("device: fake\nplugins: ['%s']\n%s\n"
                                     "workloads: [{op: dense, %s}]\n",
                                     BQ_FAKE_PLUGIN, keys, workload));
}

finished tune(void)
{
    finished result = BQTUNE("run", "t.yaml");
    expect_exit(result, 0);
    return result;
}

void forget_results(void)
{
    static const char *const files[] = { "t.db", "t.db-wal", "t.db-shm", "t_table.h",
                                         "t_table.json" };
    for (size_t i = 0; i < BQ_COUNT(files); i++)
        unlink(files[i]);
}

const char *rows(const char *query)
{
    const char *all = expect_exit(BQTUNE("query", "--db", "t.db", "--format", "csv", query), 0);
    const char *body = strchr(all, '\n') + 1;
    return text_format("%.*s", *body ? (int)strlen(body) - 1 : 0, body);
}

double number(const char *query)
{
    const char *text = rows(query);
    char *end = NULL;
    double value = strtod(text, &end);
    if (end == text || *end)
        fail_msg("%s gave \"%s\", not a number", query, text);
    return value;
}

void expect_rows(const char *query, const char *expected)
{
    const char *got = rows(query);
    if (strcmp(got, expected) != 0)
        fail_msg("%s gave\n%s\nand not\n%s", query, got, expected);
}

void expect_between(double value, double least, double most)
{
    if (!(value >= least && value <= most))
        fail_msg("%g is not from %g to %g", value, least, most);
}

void await_text(const char *path, const char *part, size_t count)
{
    for (int waited = 0; waited < PATIENCE_MS; waited += POLL_MS) {
        if (file_exists(path) && occurrences(file_read(path, NULL), part) >= count)
            return;
        poll(NULL, 0, POLL_MS);
    }
    fail_msg("%s never held %zu of \"%s\"", path, count, part);
}

bound bind_problem(const char *device, const char *table, bq_problem problem, bq_op_options options)
{
    bound binding = { 0 };
    bq_tensor tensor = { .size = sizeof tensor };
    if (strcmp(device, "mirror") != 0) /* which is linked in, and ASan allows one plug-in entry */
        expect_ok(bq_plugin_load(BQ_FAKE_PLUGIN));
    expect_ok(bq_context_create(device, &binding.context));
    if (table)
        expect_ok(bq_context_load_table(binding.context, table));
    expect_ok(bq_tensor_allocate(problem.format, problem.n, problem.k, &tensor));
    expect_ok(bq_weight_create(binding.context, &problem, &tensor, NULL, &binding.weight));
    bq_tensor_free(&tensor);
    binding.status = bq_op_bind(binding.weight, &problem, &options, &binding.op);
    return binding;
}

bq_choice choice_at(const bound *binding, int64_t tokens)
{
    bq_choice choice = { .size = sizeof choice };
    expect_ok(binding->status);
    expect_ok(bq_op_explain(binding->op, &BQ_INIT(bq_args, .tokens = tokens), &choice));
    return choice;
}

void unbind(bound *binding)
{
    bq_op_destroy(binding->op);
    bq_weight_destroy(binding->weight);
    bq_context_destroy(binding->context);
}

double scripted_us(const bound *binding, int64_t tokens)
{
    bq_choice choice = choice_at(binding, tokens);
    bq_plan plan;
    expect_ok(bq_plan_from_json(choice.family, choice.params, &plan));
    const int32_t *values = plan.params.values;
    if (strcmp(choice.family, "fake_inline") == 0)
        return fake_inline_us(values[0], values[1], values[2], tokens);
    if (strcmp(choice.family, "fake_dequant") == 0)
        return fake_dequant_us(values[0], tokens);
    assert_string_equal(choice.family, "fake_plain");
    return fake_plain_us(tokens);
}

double best_scripted_us(int64_t tokens)
{
    double best_us = fake_dequant_us(1, tokens);
    for (int tile = 8; tile <= 128; tile *= 2)
        best_us = fmin(best_us, fake_inline_us(tile, 2, 3, tokens));
    return best_us;
}
