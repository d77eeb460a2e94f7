/* bqtune report: what the page says. browser.c opens it. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/campaign.h"

static const char *report(void)
{
    expect_exit(BQTUNE("report", "--db", "t.db", "-o", "t.html"), 0);
    return file_read("t.html", NULL);
}

/* The number that follows `mark`, searching back from `anchor`. */
static double number_before(const char *page, const char *anchor, const char *mark)
{
    expect_text(page, anchor);
    const char *at = strstr(page, anchor);
    while (at > page && strncmp(at, mark, strlen(mark)) != 0)
        at--;
    return strtod(at + strlen(mark), NULL);
}

static void test_figures(void **state)
{
    write_campaign("t.db", 2, 3);
    const char *page = report();
    static const char *const parts[] = {
        "<b>2</b>problems",
        "<b>1.50×</b>the untuned speed",
        "<b>113</b>timings<li><b>1</b>failure<",
        "n=2000 k=1000",
        "64 tokens: inline 148.0 µs",
        "64 tokens: dequant 184.0 µs",
        "<td>tile<td>fused<td>3.00×",
        "1&nbsp;<small>(14)</small>", /* fused wins 7 counts of each problem */
        "<th><b>fused</b> inline<th>tile<tr><td>1 to 10<td>2<tr><td>11 to 100<td>1<tbody>",
        "<th><b>vendor</b> dequant<th>tile<tr><td>101 and up<td>1<",
        "8192 tokens: 4%,", /* 2 * 8192 * 1000 * 1000 flops at 1e8 in a microsecond, in 4156 us */
        "<mark>compile</mark> <b>fused</b> on Card A, 1 time",
    };
    for (size_t i = 0; i < BQ_COUNT(parts); i++)
        expect_text(page, parts[i]);
    assert_string_equal(expect_exit(BQTUNE("report", "--db", "t.db"), 0), page);

    double threshold = number_before(page, "<text class='switch'", "class='threshold' d='M");
    expect_text(page, text_format("class='switch' x='%.1f' y='16'>100<", threshold));
    assert_true(number_before(page, "64 tokens: inline", "cx='") < threshold);
    assert_true(number_before(page, "128 tokens: inline", "cx='") > threshold);
    assert_true(number_before(page, "1 tokens: inline", "cy='") >
                number_before(page, "1 tokens: dequant", "cy='"));
}

static void test_text_stays_text(void **state)
{
    write_campaign("t.db", 1, 1);
    const char *page = report();
    assert_null(strstr(page, "<img"));
    assert_null(strstr(page, "<!--"));
    expect_text(page, "<pre>&lt;/script&gt;&lt;/pre&gt;&lt;img src=x "
                      "onerror=&#39;console.log(1)&#39;&gt;&amp;&quot;&lt;!--?</pre>");
}

static void test_sparse_databases(void **state)
{
    bq_db *db = database("t.db");
    expect_text(report(), "Nothing has been tuned yet");

    static const setting runs[] = { { .device = "Card B" }, { 0 }, { .driver = "newer" } };
    for (size_t i = 0; i < BQ_COUNT(runs); i++) {
        bq_db_run run = begin_run(db, runs[i]);
        if (!runs[i].driver)
            add_winner(&run, problem_with_n(db, 10), plan_of("fused", 1), 5);
    }
    bq_db_close(db);
    const char *page = report();
    expect_text(page, "Card B, graph,cold</small></span>");
    expect_text(page, "Card A, graph,cold</small> <mark>stale</mark>");
    assert_null(strstr(page, "'–"));
}

static void test_bad_paths(void **state)
{
    write_campaign("t.db", 1, 1);
    snapshot before = take_snapshot("t.db");
    expect_exit(BQTUNE("report", "--db", "t.db", "-o", "./t.db"), 2);
    expect_exit(BQTUNE("report", "--db", "absent.db", "-o", "t.html"), 2);
    expect_exit(BQTUNE("report", "--db", "t.db", "-o", "absent/t.html"), 1);
    expect_unchanged(before, "a failed report");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_figures),
        FOLDER_TEST(test_text_stays_text),
        FOLDER_TEST(test_sparse_databases),
        FOLDER_TEST(test_bad_paths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
