/* The cost models' constants, from a target's file and from a table's fit, on cards that are only
 * described. */
#include <math.h>

#include "bq_costs.h"
#include "bq_plans.h"
#include "tests/support/check.h"
#include "tests/support/support.h"

#define SLOW_WGMMA "\"wgmma.launch\":300000,\"wgmma.tensor_scale\":100"

static const bq_problem dense = { sizeof dense, .format = BQ_FORMAT_FP8_BLOCK, .n = 4096,
                                  .k = 4096 };

static bq_status describe(const char *target, bq_context **context)
{
    bq_caps caps = BQ_INIT(bq_caps);
    assert_int_equal(bq_caps_of_target(target, &caps), BQ_OK);
    return bq_context_create_offline(&caps, context);
}

static const char *family_fit(const char *name, const char *code, const char *span,
                              const char *constants)
{
    return text_format("\"%s\":{\"code\":\"%s\",\"timings\":100,%s,\"constants\":{%s}}", name,
                       code ? code : bq_family_find(name)->code, span, constants);
}

static bq_status load_fit(bq_context *context, const char *device, const char *fit)
{
    const bq_caps *caps = &bq_context_device(context)->caps;
    file_write("t.json",
               text_format("{\"bq_table\":2,\"name\":\"t\",\"backend\":\"cuda\",\"device\":\"%s\","
                           "\"units\":%d,\"entries\":[],\"fit\":%s}",
                           device ? device : caps->name, caps->units, fit));
    return bq_context_load_table(context, "t.json");
}

static const char *chosen(bq_context *context, int64_t tokens, bool fitted)
{
    bq_site site = { bq_context_device(context), &dense, .layout = bq_usual_layout(context) };
    bq_plan plan;
    assert_int_equal((fitted ? bq_plan_untuned : bq_plan_default)(&site, tokens, &plan), BQ_OK);
    return plan.family->name;
}

static void a_fit_holds_only_for_what_it_measured(void **state)
{
    static const char all[] = "\"min_tokens\":1,\"doubt\":0";
    static const char some[] = "\"min_tokens\":8,\"max_tokens\":32,\"doubt\":0";
    const char *slow = family_fit("cuda_wgmma", NULL, all, SLOW_WGMMA);
    const char *mma = family_fit("cuda_mma", NULL, all, "");
    const struct {
        const char *name, *device, *first, *second;
        int64_t tokens;
        const char *want;
    } cases[] = {
        { "both measured", NULL, slow, mma, 16, "cuda_mma" },
        { "another device", "Another", slow, mma, 16, "cuda_wgmma" },
        { "the rival unmeasured", NULL, slow, family_fit("later", "1", all, "\"later.x\":1"), 16,
          "cuda_wgmma" },
        { "the default unmeasured", NULL, family_fit("cuda_plain", NULL, all, SLOW_WGMMA), mma, 16,
          "cuda_wgmma" },
        { "other code", NULL, family_fit("cuda_wgmma", "0", all, SLOW_WGMMA), mma, 16,
          "cuda_wgmma" },
        { "other constants", NULL,
          family_fit("cuda_wgmma", NULL, all, SLOW_WGMMA ",\"wgmma.gone\":1"), mma, 16,
          "cuda_wgmma" },
        { "within its counts", NULL, family_fit("cuda_wgmma", NULL, some, SLOW_WGMMA), mma, 32,
          "cuda_mma" },
        { "above them", NULL, family_fit("cuda_wgmma", NULL, some, SLOW_WGMMA), mma, 33,
          "cuda_wgmma" },
        { "below them", NULL, family_fit("cuda_wgmma", NULL, some, SLOW_WGMMA), mma, 4,
          "cuda_wgmma" },
        { "doubted", NULL, family_fit("cuda_wgmma", NULL, "\"min_tokens\":1,\"doubt\":3", ""), mma,
          16, "cuda_mma" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_context *context = NULL;
        assert_int_equal(describe("sm_90", &context), BQ_OK);
        assert_string_equal(chosen(context, cases[i].tokens, true), "cuda_wgmma");
        assert_int_equal(load_fit(context, cases[i].device,
                                  text_format("{%s,%s}", cases[i].first, cases[i].second)),
                         BQ_OK);
        const char *family = chosen(context, cases[i].tokens, true);
        if (strcmp(family, cases[i].want) != 0)
            fail_msg("%s: got %s", cases[i].name, family);
        assert_string_equal(chosen(context, cases[i].tokens, false), "cuda_wgmma");
        bq_context_destroy(context);
    }
}

static void no_fit_makes_a_default_of_what_needs_a_table(void **state)
{
    static const char all[] = "\"min_tokens\":1,\"doubt\":0";
    bq_context *context = NULL;
    assert_int_equal(describe("sm_100", &context), BQ_OK);
    const char *fit =
        text_format("{%s,%s}", family_fit("cuda_tcgen05", NULL, all, "\"tcgen05.launch\":100"),
                    family_fit("cuda_mma", NULL, all, "\"mma.launch\":300000"));
    assert_int_equal(load_fit(context, NULL, fit), BQ_OK);
    for (int64_t tokens = 1; tokens <= 16384; tokens *= 4)
        assert_string_not_equal(chosen(context, tokens, true), "cuda_tcgen05");
    bq_context_destroy(context);
}

static void a_damaged_fit_is_refused(void **state)
{
    static const char all[] = "\"min_tokens\":1,\"doubt\":0";
    const struct {
        const char *family, *message;
    } cases[] = {
        { "\"cuda_mma\":3", "cuda_mma must be an object" },
        { "\"cuda_mma\":{}", "the fit of cuda_mma: Object item not found: code" },
        { family_fit("cuda_mma", NULL, "\"min_tokens\":0,\"doubt\":0", ""), "ascend from 1" },
        { family_fit("cuda_mma", NULL, "\"min_tokens\":1,\"doubt\":-1", ""), "a doubt from 0" },
        { family_fit("cuda_mma", NULL, all, "\"mma.launch\":0"),
          "mma.launch must be a number from" },
        { family_fit("cuda_mma", NULL, all, "\"mma.launch\":1e300"),
          "mma.launch must be a number" },
        { family_fit("cuda_mma", NULL, all, "\"mma.launch\":\"3920\""),
          "mma.launch must be a number" },
    };
    bq_context *context = NULL;
    assert_int_equal(describe("sm_90", &context), BQ_OK);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        assert_int_equal(load_fit(context, NULL, text_format("{%s}", cases[i].family)),
                         BQ_ERR_INPUT);
        expect_text(bq_last_error(), cases[i].message);
    }
    assert_int_equal(load_fit(context, NULL, "[]"), BQ_ERR_INPUT);
    expect_text(bq_last_error(), "fit: it must be an object");
    bq_context_destroy(context);
}

static void a_file_replaces_a_targets_constants(void **state)
{
    static const struct {
        const char *text;
        bq_status status;
        const char *result; /* the default's family, or a part of the message */
    } cases[] = {
        { "{\"target\":\"sm_90\",\"constants\":{" SLOW_WGMMA "}}", BQ_OK, "cuda_mma" },
        { "\xef\xbb\xbf{\"target\":\"sm_90\",\r\n\"constants\":{" SLOW_WGMMA "}}\r\n", BQ_OK,
          "cuda_mma" },
        { "{\"target\":\"sm_100\",\"constants\":{" SLOW_WGMMA "}}", BQ_OK, "cuda_wgmma" },
        { "{\"target\":\"sm_90\",\"constants\":{\"wgmma.lunch\":1}}", BQ_ERR_INPUT,
          "no constant wgmma.lunch" },
        { "{\"target\":\"sm_90\",\"constants\":{\"wgmma.launch\":-1}}", BQ_ERR_INPUT,
          "from 33 to 330000" },
        { "{\"bq_table\":1}", BQ_ERR_INPUT, "as `bqtune fit` writes" },
        { "{\n,", BQ_ERR_INPUT, "BQ_CONSTANTS: c.json: line 2" },
        { NULL, BQ_ERR_IO, "No such file" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        file_write("c.json", cases[i].text ? cases[i].text : "");
        setenv("BQ_CONSTANTS", cases[i].text ? "c.json" : "absent.json", 1);
        bq_context *context = NULL;
        bq_status status = describe("sm_90", &context);
        unsetenv("BQ_CONSTANTS");
        assert_int_equal(status, cases[i].status);
        expect_text(context ? chosen(context, 16, false) : bq_last_error(), cases[i].result);
        bq_context_destroy(context);
    }
}

static size_t expect_sane_proposals(const bq_site *site, int64_t tokens)
{
    size_t total = 0;
    for (size_t i = 0; bq_family_at(i); i++) {
        bq_candidate *candidates = NULL;
        size_t count = 0;
        if (!bq_family_at(i)->library)
            assert_int_equal(bq_plan_candidates(site, bq_family_at(i), tokens, &candidates, &count),
                             BQ_OK);
        for (size_t j = 0; j < count; j++)
            if (!(candidates[j].estimate_us > 0 && candidates[j].estimate_us < INFINITY))
                fail_msg("%s: %g", bq_family_at(i)->name, candidates[j].estimate_us);
        free(candidates);
        total += count;
    }
    return total;
}

/* Every constant goes to one end of its range or the other. */
static void estimates_stay_finite_under_any_constants(void **state)
{
    static const char *const targets[] = { "sm_90", "sm_100", "sm_120", "gfx942" };
    unsigned short seed[3] = { 1, 2, 3 };
    for (size_t round = 0; round < 8 * BQ_COUNT(targets); round++) {
        bq_caps caps = BQ_INIT(bq_caps);
        bq_context *context = NULL;
        if (bq_caps_of_target(targets[round / 8], &caps) == BQ_ERR_NO_DEVICE)
            continue;
        assert_int_equal(bq_context_create_offline(&caps, &context), BQ_OK);
        bq_constants wild = *bq_context_constants(context);
        for (size_t i = 0; i < wild.count; i++)
            wild.values[i] = bq_constant_describe(&wild, i, (char[BQ_CONSTANT_NAME_BYTES]){ 0 }) *
                             pow(BQ_CONSTANT_REACH, erand48(seed) < 0.5 ? -1 : 1);
        bq_problem problem = dense;
        problem.quantize_activations = round & 1;
        problem.op = round & 2 ? BQ_OP_GROUPED : BQ_OP_DENSE;
        problem.experts = round & 2 ? 8 : 0;
        bq_site site = { bq_context_device(context), &problem, bq_layout_for(&caps, &problem),
                         .constants = &wild };
        assert_true(expect_sane_proposals(&site, round & 4 ? 3000 : 3) > 0);
        bq_context_destroy(context);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_fit_holds_only_for_what_it_measured),
        FOLDER_TEST(no_fit_makes_a_default_of_what_needs_a_table),
        FOLDER_TEST(a_damaged_fit_is_refused),
        FOLDER_TEST(a_file_replaces_a_targets_constants),
        FOLDER_TEST(estimates_stay_finite_under_any_constants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
