/*
 * The lines that the suite prints. A run on a GPU may be cut short, and not be repeatable at will.
 * So each section gets a line as it ends, a failure's line holds all that is needed to make the
 * call again, and the summary shows what failures have in common.
 */
#include <time.h>

#include "conformance.h"

enum { REPORT_EVERY_S = 10 };

_Thread_local seat *own_seat;

double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

const bq_family *family_of(int group)
{
    bool is_family = group >= GROUP_FAMILIES && group < MOST_GROUPS;
    return is_family ? bq_family_at((size_t)(group - GROUP_FAMILIES)) : NULL;
}

const char *group_name(int group)
{
    static const char *const fixed[] = { "reference", "layouts", "dispatch" };
    return group < GROUP_FAMILIES ? fixed[group] : family_of(group) ? family_of(group)->name : NULL;
}

void describe_job(const job *work, char text[TEXT_BYTES])
{
    const example *self = &work->example;
    char params[BQ_JSON_BYTES], problem[BQ_JSON_BYTES] = "";
    if (!work->plan.family || bq_plan_to_json(&work->plan, params) != BQ_OK)
        *params = 0;
    bq_problem_to_json(&self->problem, problem);
    snprintf(text, TEXT_BYTES, "%s %.600s%s%s%s %.600s (%s%s%s)", group_name(work->group), params,
             *params ? " " : "", work->layout->name, self->dependent ? " dependent" : "", problem,
             self->name, self->shape ? ": " : "", self->shape ? self->shape->name : "");
}

void announce(double patience, const char *format, ...)
{
    char *doing = own_seat->doing;
    *doing = 0;
    if (trial.work) {
        describe_job(trial.work, doing);
        sprintf(doing + strlen(doing), " %.99s ", trial.scenario);
    }
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(doing + strlen(doing), TEXT_BYTES - strlen(doing), format, arguments);
    va_end(arguments);
    own_seat->deadline_s = now_s() + patience * board->timeout_s;
}

void print_failure(const char *doing, const char *what)
{
    char line[TEXT_BYTES];
    snprintf(line, sizeof line, "%s", what);
    for (char *newline = line; (newline = strchr(newline, '\n'));)
        *newline = ' ';
    printf("FAIL %s: %s\n", doing, line);
}

void print_progress(const char *verb, int done, int all)
{
    double last_s = board->reported_at_s, at_s = now_s();
    if (at_s > last_s + REPORT_EVERY_S &&
        atomic_compare_exchange_strong(&board->reported_at_s, &last_s, at_s))
        printf("%4.0f s: %s %d of %d jobs, and %d failed\n", at_s - board->started_at_s, verb, done,
               all, board->failed);
}

typedef struct counts {
    int jobs, failed, skipped, accepted, declined, idle;
    uint64_t outputs;
} counts;

static void count_job(counts *sums, const job *work)
{
    sums->jobs++;
    sums->failed += work->failed;
    sums->skipped += !work->started;
    sums->accepted += work->accepted;
    sums->declined += work->declined;
    sums->idle += work->declined && !work->accepted;
    sums->outputs += work->outputs;
}

void finish_job(job *work)
{
    work->finished = true;
    board->failed += work->failed;
    if (work->failed && work->group == GROUP_REFERENCE)
        board->distrust_hooks = true; /* so that their fault does not fail everything */
    print_progress("ran", ++board->finished, board->job_count);
    if (--work->section->unfinished)
        return;
    counts sums = { 0 };
    for (const job *each = work->section; each->section == work->section; each++)
        count_job(&sums, each);
    bool idle = work->example.declines == NOT_MOST_JOBS && 2 * sums.idle > sums.jobs;
    if (idle)
        board->too_many_declined = true;
    printf("%4.0f s: %s %s (%d jobs)\n", now_s() - board->started_at_s,
           sums.failed || sums.skipped ? "FAILED"
           : idle                      ? "FAILED, as most plans declined,"
                                       : "passed",
           work->example.name, sums.jobs);
}

/* What a job has that failures might follow: these, and then each axis. */
static const char *const traits[] = { "example",    "operation", "format",
                                      "activation", "shape",     "dependent launch" };

static const char *trait_of(const job *work, size_t trait, char number[16])
{
    const example *self = &work->example;
    const char *const fixed[] = { self->name,
                                  bq_operation_name((int)self->problem.op),
                                  bq_format_name((int)self->problem.format),
                                  bq_dtype_name((int)self->problem.activation),
                                  self->shape ? self->shape->name : "other",
                                  self->dependent ? "yes" : "no" };
    if (trait < BQ_COUNT(traits))
        return fixed[trait];
    snprintf(number, 16, "[%d]", work->plan.params.values[trait - BQ_COUNT(traits)]);
    return number;
}

static void print_trait(int group, size_t trait, const char *name)
{
    struct {
        char text[64];
        counts sums;
    } values[64] = { 0 };
    size_t used = 0;
    FOR_EACH_JOB (work) {
        char number[16];
        const char *text = trait_of(work, trait, number);
        size_t i = 0;
        while (i < used && strcmp(values[i].text, text) != 0)
            i++;
        if (work->group != group || !work->started || i == BQ_COUNT(values))
            continue;
        used += i == used;
        snprintf(values[i].text, sizeof values[i].text, "%s", text);
        count_job(&values[i].sums, work);
    }
    for (size_t i = 0; used > 1 && i < used; i++)
        printf("%s%s%s %s %d/%d%s", i ? "" : "    by ", i ? "" : name, i ? "" : ":", values[i].text,
               values[i].sums.failed, values[i].sums.jobs, i + 1 < used ? "," : "\n");
}

/* Declining every call is no way to pass. */
static bool print_group(int group)
{
    const bq_family *family = family_of(group);
    counts sums = { 0 };
    FOR_EACH_JOB (work)
        if (work->group == group)
            count_job(&sums, work);
    if (!sums.jobs) {
        if (family && chosen.selected[group] && !*chosen.only &&
            strcmp(family->backend, board->backend) == 0)
            printf("note: %s had no plan for any example\n", family->name);
        return true;
    }
    printf("%s: %d of %d jobs failed, %d not run", group_name(group), sums.failed, sums.jobs,
           sums.skipped);
    if (group >= GROUP_DISPATCH)
        printf("; %" PRIu64 " outputs of %d calls checked, %d declined (every call of %d jobs)",
               sums.outputs, sums.accepted, sums.declined, sums.idle);
    printf("\n");
    for (size_t i = 0; sums.failed && i < BQ_COUNT(traits) + (family ? family->axis_count : 0); i++)
        print_trait(group, i,
                    i < BQ_COUNT(traits) ? traits[i] : family->axes[i - BQ_COUNT(traits)].name);
    return !sums.failed && !sums.skipped &&
           (group < GROUP_DISPATCH || *chosen.only || sums.outputs >= LEAST_OUTPUTS);
}

bool print_summary(void)
{
    bool passed = !board->too_many_declined;
    for (int group = 0; group_name(group); group++)
        passed &= print_group(group);
    return passed;
}
