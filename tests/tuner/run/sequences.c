/*
 * Tuning calls in their order. With `neighbours=1`, a call gains by dependent launch only after a
 * plan of 2 stages, and most with a split of 4. Both lose alone, and so does either step by itself.
 */
#include "tests/support/models.h"
#include "tests/support/run.h"
#include "tuner/config/config.h"

#define CALLS "sequence: [other, {n: 64, k: 64}, {n: 128, k: 64}, {n: 192, k: 64}]"
#define FEW "format: fp8_block, tokens: [1, 256], axes: {fake_inline: {tile: 8}}, "
#define CHAIN FEW CALLS
#define SHAPES FEW "shapes: [{n: 64, k: 64}, {n: 128, k: 64}, {n: 192, k: 64}]"
#define INLINE(split, stages, more) "{\"tile\":8,\"split\":" #split ",\"stages\":" #stages more "}"
#define EARLY ",\"dependent_launch\":1"
#define RANGES "SELECT n, max_tokens, params FROM thresholds ORDER BY 1, 2"
#define SIZES                                                                                      \
    "'hidden_size': 64, 'num_hidden_layers': 4, 'num_attention_heads': 2, 'intermediate_size': "   \
    "128, "                                                                                        \
    "'quantization_config': {'quant_algo': 'NVFP4'}"

static const char *const best[] = { INLINE(2, 2, ""), INLINE(4, 2, EARLY), INLINE(4, 3, EARLY) };
static const char *const best_alone[] = { INLINE(2, 3, ""), INLINE(2, 3, ""), INLINE(2, 3, "") };

static void expect_plans(const char *table, int64_t tokens, const char *const *plans)
{
    for (int i = 0; i < 3; i++) {
        bq_problem problem = ONE_PROBLEM;
        problem.n *= i + 1;
        bound binding = bind_problem("fake", table, problem, STRICT);
        assert_int_equal(binding.status, BQ_OK);
        assert_string_equal(choice_at(&binding, tokens).params, plans[i]);
        assert_null(strstr(choice_at(&binding, 256).params, "dependent_launch"));
        unbind(&binding);
    }
}

static void plans_that_win_only_together_are_found(void **state)
{
    static const char *const devices[] = { "neighbours=1", "neighbours=1 noise=0.01 drift=0.05" };
    double alone_us = FAKE_OTHER_US + 3 * fake_inline_us(8, 2, 3, 1);
    double best_us = FAKE_OTHER_US + fake_inline_us(8, 2, 2, 1) + fake_inline_us(8, 4, 2, 1) +
                     fake_inline_us(8, 4, 3, 1) + 2 * fake_neighbour_us(2, 4);
    for (size_t i = 0; i < BQ_COUNT(devices); i++) {
        forget_results();
        configure(devices[i], "", "format: fp8_block, tokens: [1, 8, 256], " CALLS);
        const char *summary = tune().out;
        for (int64_t tokens = 1; tokens <= 8; tokens++)
            expect_plans("t_table.json", tokens, best);
        expect_rows("SELECT count(*), min(tokens), max(tokens) FROM sequences", "6,1,8");
        expect_between(number("SELECT avg(speedup) FROM sequences") * best_us / alone_us, 0.99,
                       1.01);
        expect_rows("SELECT DISTINCT json_extract(params, '$.split', '$.stages') = '[2,3]' FROM "
                    "best WHERE tokens < 9",
                    "1");
        expect_text(summary, "t:4 fp8_block bf16: 3 calls in sequence");
        expect_text(summary, best[1]);
        expect_text(summary, "The search is finished.");
    }
    expect_text(expect_exit(BQTUNE("bench", "t.yaml", "--db", "t.db"), 0), "dependent_launch");
}

/* No lineup gains here: every plan takes the same time, and dependent launch loses after others. */
static void noise_is_not_chased(void **state)
{
    for (int seed = 1; seed <= 2; seed++) {
        forget_results();
        configure(
            text_format("neighbours=1 tie=1 noise=0.04 seed=%d", seed), "",
            "format: fp8_block, tokens: [1, 8], axes: {fake_inline: {stages: [3, 4]}}, " CALLS);
        tune();
        expect_rows("SELECT count(*), max(speedup) FROM sequences", "6,1");
        assert_null(strstr(file_read("t_table.json", NULL), "dependent_launch"));
    }
}

static void picks_are_resumed_merged_and_kept(void **state)
{
    configure("neighbours=1", "", CHAIN);
    tune();
    const char *ranges = rows(RANGES);
    expect_text(tune().out, "with 0 trials beyond");
    expect_rows("SELECT DISTINCT run_id FROM sequences", "1");
    expect_rows(RANGES, ranges);

    /* A run that knows nothing of the sequence undoes it neither in a table nor in a merge. */
    configure("neighbours=1", "search: exhaustive", SHAPES);
    expect_exit(BQTUNE("run", "t.yaml", "--db", "alone.db"), 0);
    expect_plans("t_table.json", 1, best);
    expect_exit(BQTUNE("export", "--db", "alone.db", "--format", "json", "-o", "alone.json"), 0);
    expect_plans("alone.json", 1, best_alone);
    expect_exit(BQTUNE("merge", "-o", "both.db", "alone.db", "t.db", "t.db"), 0);
    expect_exit(BQTUNE("export", "--db", "both.db", "--format", "json", "-o", "both.json"), 0);
    expect_plans("both.json", 1, best);
    tune();
    expect_rows(RANGES, ranges);
}

static void a_new_race_overrules_an_earlier_table(void **state)
{
    configure("neighbours=1", "", CHAIN);
    tune();
    configure("neighbours=1", "",
              FEW "sequence: [other, {n: 64, k: 64}, other, "
                  "{n: 128, k: 64}, other, {n: 192, k: 64}]");
    tune();
    expect_plans("t_table.json", 1, best_alone);
}

static void shards_leave_the_sequence_to_a_run_on_their_merge(void **state)
{
    configure("neighbours=1", "", CHAIN);
    expect_exit(BQTUNE("run", "t.yaml", "--shard", "1/2"), 0);
    expect_exit(BQTUNE("run", "t.yaml", "--shard", "2/2"), 0);
    expect_exit(BQTUNE("merge", "-o", "t.db", "t.1-of-2.db", "t.2-of-2.db"), 0);
    expect_rows("SELECT count(*) FROM sequences", "0");
    tune();
    expect_plans("t_table.json", 1, best);
}

static void the_cap_on_kernels_holds(void **state)
{
    configure("neighbours=1", "max_plans: 1", "format: fp8_block, tokens: 1, " CALLS);
    tune();
    expect_rows("SELECT count(*) FROM sequences", "3");
    expect_plans("t_table.json", 1, best_alone);
}

/* The split is fake_inline's order of summation, so the one that is best in sequence is ruled out.
 */
static void a_batch_invariant_problem_keeps_its_order(void **state)
{
    configure("neighbours=1", "", "batch_invariant: true, " CHAIN);
    tune();
    expect_rows("SELECT DISTINCT json_extract(params, '$.split') FROM thresholds"
                " WHERE problem LIKE '%batch_invariant%'",
                "2");
    expect_rows("SELECT json_extract(params, '$.dependent_launch') FROM sequences", "0\n1\n1");
}

static void a_plan_that_faults_in_sequence_costs_one_trial(void **state)
{
    configure("neighbours=1 clash=4", "", CHAIN);
    expect_text(tune().out, " crash. The `failures` view");
    expect_rows("SELECT DISTINCT status, json_extract(params, '$.split'), n > 64,"
                " message LIKE 'in a sequence, under dependent launch: %' FROM failures",
                "crash,4,1,1");
    expect_rows("SELECT count(*) FROM failures GROUP BY n, params HAVING count(*) > 1", "");
    expect_plans("t_table.json", 1,
                 (const char *[]){ best[0], INLINE(2, 2, EARLY), INLINE(2, 3, EARLY) });
}

static void a_method_with_dependent_launch_leaves_only_the_plans_to_pick(void **state)
{
    configure("neighbours=1", "timing: {dependent_launch: true}", CHAIN);
    tune();
    expect_plans("t_table.json", 1, (const char *[]){ INLINE(2, 2, EARLY), best[1], best[2] });
}

/* Each call as NxK, after a bar if another library's kernel comes first. */
static void a_models_order_follows_from_its_modules(void **state)
{
    static const struct {
        const char *model, *keys, *order;
    } cases[] = {
        { "", "", "|256x64|64x128|192x64|64x64" },
        { "", ", unfused: true", "|128x64 128x64|64x128|64x64 64x64 64x64|64x64" },
        { ", 'architectures': ['LlamaForCausalLM'], 'hidden_act': 'silu'", ", engine: vllm",
          "|256x64 64x128|192x64|64x64" },
        { ", 'model_type': 'llama', 'hidden_act': 'silu'",
          ", engine: vllm, quantize_activations: false", " 256x64 64x128 192x64|64x64" },
        { ", 'num_experts': 4, 'num_experts_per_tok': 2", "", "|192x64|64x64" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        write_model(text_format("m%zu", i), text_format("{" SIZES "%s}", cases[i].model), NULL);
        configure("", "", text_format("model: m%zu%s", i, cases[i].keys));
        bq_config *config = NULL;
        assert_int_equal(bq_config_load("t.yaml", &config), BQ_OK);
        assert_int_equal(config->sequence_count, 1);
        const char *order = "";
        for (size_t j = 0; j < config->sequences->call_count; j++) {
            const bq_config_call *call = &config->sequences->calls[j];
            order = text_format("%s%s%dx%d", order, call->after_other ? "|" : " ",
                                (int)call->problem.n, (int)call->problem.k);
        }
        assert_string_equal(order, cases[i].order);
        bq_config_free(config);
    }
}

static void a_model_is_raced_in_its_order(void **state)
{
    write_model("tiny", "{" SIZES "}", NULL);
    configure("", "", "model: tiny, tokens: 1");
    expect_text(tune().out, "tiny nvfp4 bf16: 4 calls in sequence");
    expect_rows("SELECT count(*) FROM thresholds WHERE params LIKE '%dependent_launch_:1%'", "4");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(plans_that_win_only_together_are_found),
        FOLDER_TEST(noise_is_not_chased),
        FOLDER_TEST(picks_are_resumed_merged_and_kept),
        FOLDER_TEST(a_new_race_overrules_an_earlier_table),
        FOLDER_TEST(shards_leave_the_sequence_to_a_run_on_their_merge),
        FOLDER_TEST(the_cap_on_kernels_holds),
        FOLDER_TEST(a_batch_invariant_problem_keeps_its_order),
        FOLDER_TEST(a_plan_that_faults_in_sequence_costs_one_trial),
        FOLDER_TEST(a_method_with_dependent_launch_leaves_only_the_plans_to_pick),
        FOLDER_TEST(a_models_order_follows_from_its_modules),
        FOLDER_TEST(a_model_is_raced_in_its_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
