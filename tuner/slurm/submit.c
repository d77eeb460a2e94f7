/*
 * An array job for the shards that are neither done nor in the queue, and a merge that follows all
 * of the campaign's jobs, however they end. Its jobs are known by their names, which come from its
 * folder, so nothing about them has to be stored.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/slurm/campaign.h"
#include "tuner/slurm/programs.h"

typedef struct submission {
    const bq_campaign *campaign;
    const bq_slurm_request *request;
    char program[PATH_MAX], array_name[48], merge_name[48];
    bool *queued;  /* by shard number */
    char *earlier; /* ":ID" for each job that the merge must follow; NULL for none */
} submission;

static void name_jobs(submission *all)
{
    char real[PATH_MAX];
    const char *folder = realpath(all->campaign->folder, real) ? real : all->campaign->folder;
    unsigned tag = (unsigned)bq_mix_text(0, folder);
    snprintf(all->array_name, sizeof all->array_name, "bqtune-%08x-%zu", tag,
             all->campaign->shards);
    snprintf(all->merge_name, sizeof all->merge_name, "bqtune-%08x-merge", tag);
}

/* Each line has a job's id, and its index in an array or "N/A". */
static void note_queued(submission *all, char *lines)
{
    unsigned long previous = 0;
    for (char *line, *index; (line = strsep(&lines, "\n"));) {
        unsigned long job = strtoul(line, &index, 10), number = strtoul(index, NULL, 10);
        if (job && job != previous)
            bq_text_add(&all->earlier, ":%lu", job);
        if (number <= all->campaign->shards)
            all->queued[number] = true;
        previous = job;
    }
}

static bq_status read_queue(submission *all)
{
    static const char *const fixed[] = { "squeue", "--noheader", "--array",
                                         "--all",  "--sort=i",   "--format=%F %K" };
    bq_words words = { 0 };
    for (size_t i = 0; i < BQ_COUNT(fixed); i++)
        bq_words_add(&words, bq_text("%s", fixed[i]));
    bq_words_add(&words, bq_text("--name=%s,%s", all->array_name, all->merge_name));
    char *lines = NULL;
    bq_status status = bq_words_run(&words, &lines);
    note_queued(all, lines);
    free(lines);
    bq_words_free(&words);
    return status;
}

/* Slurm fills in patterns such as %a, so the folder's own percent signs are doubled. */
static char *log_option(const char *folder, const char *file)
{
    char *option = bq_text("--output=");
    for (const char *next = folder; *next; next++)
        bq_text_add(&option, "%c%s", *next, *next == '%' ? "%" : "");
    bq_text_add(&option, "/%s", file);
    return option;
}

/* Of two like options sbatch takes the later, so the user's can move the log but not the name. */
static bq_words begin_sbatch(const submission *all, const char *name, const char *log)
{
    bq_words words = { 0 };
    bq_words_add(&words, bq_text("sbatch"));
    bq_words_add(&words, bq_text("--parsable"));
    bq_words_add(&words, bq_text("--open-mode=append"));
    bq_words_add(&words, log_option(all->campaign->folder, log));
    for (size_t i = 0; i < all->request->option_count; i++)
        bq_words_add(&words, bq_text("%s", all->request->options[i]));
    bq_words_add(&words, bq_text("--job-name=%s", name));
    return words;
}

/* The option that gives sbatch a bqtune command for this campaign, to which more can be added. */
static char *begin_script(const submission *all, const char *command, const char *out)
{
    const bq_campaign *campaign = all->campaign;
    bq_words words = { 0 };
    bq_words_add(&words, bq_text("%s", all->program));
    bq_words_add(&words, bq_text("%s", command));
    bq_words_add(&words, bq_text("%s", campaign->path));
    bq_words_add(&words, bq_text("--out=%s", out));
    if (campaign->device)
        bq_words_add(&words, bq_text("--device=%s", campaign->device));
    if (campaign->budget)
        bq_words_add(&words, bq_text("--budget=%s", campaign->budget));
    char *line = bq_shell_line(&words), *option = bq_text("--wrap=%s", line);
    free(line);
    bq_words_free(&words);
    return option;
}

/* Frees the words. */
static bq_status run_sbatch(submission *all, bq_words *words, const char *what)
{
    char *text = NULL;
    bq_status status = BQ_OK;
    if (all->request->dry_run) {
        text = bq_shell_line(words);
        puts(text);
        bq_text_add(&all->earlier, ":ARRAY_JOB");
    } else {
        status = bq_words_run(words, &text);
        unsigned long job = strtoul(text, NULL, 10);
        if (job)
            printf("Job %lu %s.\n", job, what);
        else if (status == BQ_OK)
            status = bq_fail(BQ_ERR_IO, "sbatch gave no job's id");
        bq_text_add(&all->earlier, ":%lu", job);
    }
    fflush(stdout);
    free(text);
    bq_words_free(words);
    return status;
}

static bq_status submit_array(submission *all, const char *numbers)
{
    const bq_campaign *campaign = all->campaign;
    char *log = bq_text("%%a-of-%zu.log", campaign->shards),
         *what = bq_text("tunes shards %s", numbers);
    char *script = begin_script(all, "run", campaign->folder),
         *folder = bq_shell_word(campaign->folder);
    bq_text_add(
        &script,
        " --shard=$SLURM_ARRAY_TASK_ID/%zu && echo %s >%s/$SLURM_ARRAY_TASK_ID" BQ_STAMP_SUFFIX,
        campaign->shards, campaign->stamp, folder, campaign->shards);
    bq_words words = begin_sbatch(all, all->array_name, log);
    bq_words_add(&words, bq_text("--array=%s", numbers));
    bq_words_add(&words, script);
    bq_status status = run_sbatch(all, &words, what);
    free(folder);
    free(what);
    free(log);
    return status;
}

static bq_status submit_merge(submission *all)
{
    char *script = begin_script(all, "slurm", all->campaign->out);
    bq_text_add(&script, " --shards=%zu --merge", all->campaign->shards);
    bq_words words = begin_sbatch(all, all->merge_name, "merge.log");
    if (all->earlier)
        bq_words_add(&words, bq_text("--dependency=afterany%s", all->earlier));
    if (all->request->wait)
        bq_words_add(&words, bq_text("--wait"));
    bq_words_add(&words, script);
    bq_status status = run_sbatch(all, &words, "merges the shards");
    return all->request->wait ? bq_wrap(status, "merging (see %s/merge.log)", all->campaign->folder)
                              : status;
}

/* As "1-3,7", for free(); NULL if none is missing. */
static char *list_missing(const submission *all)
{
    size_t shards = all->campaign->shards, done = 0, queued = 0, first = 0;
    char *numbers = NULL;
    for (size_t number = 1; number <= shards + 1; number++) {
        bool is_done = number <= shards && bq_campaign_has_done(all->campaign, number);
        bool is_queued = number <= shards && !is_done && all->queued[number];
        done += is_done;
        queued += is_queued;
        if (number <= shards && !is_done && !is_queued) {
            first = first ? first : number;
        } else if (first) {
            bq_text_add(&numbers, "%s%zu", numbers ? "," : "", first);
            if (first < number - 1)
                bq_text_add(&numbers, "-%zu", number - 1);
            first = 0;
        }
    }
    fprintf(stderr, "Shards: %zu. Done: %zu. In the queue: %zu. Their files and logs are in %s.\n",
            shards, done, queued, all->campaign->folder);
    return numbers;
}

/* The queue is read before the stamps, so a shard that ends in between is seen in one of them. */
static bq_status submit_missing(submission *all)
{
    bool dry_run = all->request->dry_run;
    if (!realpath("/proc/self/exe", all->program))
        return bq_fail(BQ_ERR_IO, "bqtune cannot find its own file");
    if (!dry_run)
        BQ_TRY(bq_campaign_prepare(all->campaign));
    name_jobs(all);
    if (!dry_run)
        BQ_TRY(read_queue(all));
    char *numbers = list_missing(all);
    bq_status status = numbers ? submit_array(all, numbers) : BQ_OK;
    free(numbers);
    return status == BQ_OK ? submit_merge(all) : status;
}

bq_status bq_campaign_submit(const bq_campaign *campaign, const bq_slurm_request *request)
{
    submission all = { campaign, request, .queued = BQ_NEW(bool, campaign->shards + 1) };
    bq_status status = submit_missing(&all);
    free(all.queued);
    free(all.earlier);
    return status;
}
