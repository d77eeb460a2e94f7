/* The supervisor. It never opens the device, so it can fork a fresh worker after any fault. */
#include <getopt.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "conformance.h"

static const char usage[] =
    "usage: test_conformance [OPTION...] DEVICE [FAMILY...]\n"
    "Tests every family of the device, or those named. \"dispatch\" names the dispatched "
    "operation.\n"
    "  --only TEXT    the examples whose titles hold this, such as \"moe nvfp4\"; may be repeated\n"
    "                 A key of a problem stands for the examples that set it\n"
    "  --kernels N    distinct kernels for plain problems (170); from 500, dispatch binds them "
    "all\n"
    "  --plans N      plans of each family for each other example (1)\n"
    "  --draws N      random problems (300; 40 where kernels are compiled)\n"
    "  --seed N       other data and another sample (0)\n"
    "  --small        small shapes, few kernels and more patience, as for compute-sanitizer\n"
    "  --one-process  for a memory checker: fork no worker, and put no guards around inputs\n"
    "  --vast         add weights of over 2^31 elements\n"
    "  --workers N    processes that share the device (as its memory and the processors allow)\n"
    "  --timeout S    seconds before a call has hung (4 on a GPU, otherwise 60)\n"
    "  --faults N     crashes before a family is given up; a hang counts as three (6)\n"
    "  --plugin FILE  load a plug-in first\n"
    "  --list         print the jobs, and run none\n";

enum { HANG_POINTS = 3, OPENING_S = 120, EXIT_HUNG = -1, EXIT_SIGNAL = -2, STILL_RUNNING = -3 };

struct command_line chosen = { .kernels = USUAL_KERNELS, .plans = 1, .draws = -1, .faults = 6 };
shared_board *board;

static bool read_number(const char *text, int *number)
{
    char *end = NULL;
    long value = strtol(text, &end, 10);
    *number = (int)value;
    return end != text && !*end && value >= 0 && value <= 1000000;
}

static bool read_options(int count, char **arguments)
{
    static const struct option known[] = {
        { "kernels", required_argument, &chosen.kernels, 1 },
        { "plans", required_argument, &chosen.plans, 1 },
        { "draws", required_argument, &chosen.draws, 1 },
        { "seed", required_argument, &chosen.seed, 1 },
        { "workers", required_argument, &chosen.workers, 1 },
        { "timeout", required_argument, &chosen.timeout_s, 1 },
        { "faults", required_argument, &chosen.faults, 1 },
        { "small", no_argument, &chosen.small, 1 },
        { "one-process", no_argument, &chosen.one_process, 1 },
        { "vast", no_argument, &chosen.vast, 1 },
        { "list", no_argument, &chosen.list, 1 },
        { "only", required_argument, NULL, 'o' },
        { "plugin", required_argument, NULL, 'p' },
        { 0 },
    };
    size_t texts = 0;
    for (int letter, at = 0; (letter = getopt_long(count, arguments, "", known, &at)) != -1;) {
        if (letter == '?' || (letter == 'o' && texts + 1 == BQ_COUNT(chosen.only)) ||
            (!letter && optarg && !read_number(optarg, known[at].flag)))
            return false;
        if (letter == 'o')
            chosen.only[texts++] = optarg;
        if (letter == 'p' && bq_plugin_load(optarg) != BQ_OK) {
            fprintf(stderr, "%s\n", bq_last_error());
            return false;
        }
    }
    return optind < count && chosen.workers <= MOST_WORKERS;
}

static bool select_groups(char **names)
{
    memset(chosen.selected, chosen.all_selected = !*names, sizeof chosen.selected);
    for (; *names; names++) {
        int group = 0;
        while (group_name(group) && strcmp(group_name(group), *names) != 0)
            group++;
        if (!group_name(group)) {
            fprintf(stderr, "there is no family \"%s\"\n", *names);
            return false;
        }
        chosen.selected[group] = true;
    }
    return true;
}

static pid_t start_worker(int index)
{
    board->seats[index].deadline_s = now_s() + OPENING_S;
    pid_t worker = fork();
    if (worker < 0) {
        perror("fork");
        exit(EXIT_FAILURE);
    }
    if (worker == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        exit(work_in_seat(index));
    }
    return worker;
}

/* Returns the worker's exit status, or EXIT_HUNG or EXIT_SIGNAL after saying what it was doing. */
static int look_in_on(pid_t worker, const seat *its)
{
    int status = 0;
    if (waitpid(worker, &status, WNOHANG) == 0) {
        if (now_s() <= its->deadline_s)
            return STILL_RUNNING;
        print_failure(its->doing, "hung");
        kill(worker, SIGKILL);
        waitpid(worker, &status, 0);
        return EXIT_HUNG;
    }
    if (WIFSIGNALED(status)) {
        print_failure(its->doing, strsignal(WTERMSIG(status)));
        return EXIT_SIGNAL;
    }
    if (WEXITSTATUS(status) == EXIT_FAILURE)
        print_failure(its->doing, "the worker exited, as a sanitizer makes it do");
    return WEXITSTATUS(status);
}

/* Charges a fault to the job that was running. Returns whether another worker should go on. */
static bool recover(seat *its, int status)
{
    if (board->stage == STAGE_COMPILING) { /* the jobs will meet the fault again, one at a time */
        board->stage = STAGE_RUNNING;
        return true;
    }
    job *work = its->work;
    if (!work)
        return false;
    its->work = NULL;
    work->failed = true;
    board->fault_points[work->group] += status == EXIT_HUNG ? HANG_POINTS : 1;
    if (board->fault_points[work->group] >= chosen.faults)
        printf("note: giving up on %s\n", group_name(work->group));
    finish_job(work);
    int total = 0;
    for (int group = 0; group < MOST_GROUPS; group++)
        total += board->fault_points[group];
    return total < 4 * chosen.faults;
}

/* Returns the status of the last worker that failed. The first compiles, and the rest then join. */
static int supervise(void)
{
    pid_t workers[MOST_WORKERS] = { start_worker(0) };
    int seated = 1, running = 1, worst = EXIT_SUCCESS;
    while (running) {
        usleep(10000);
        for (; board->stage == STAGE_RUNNING && seated < board->workers; seated++, running++)
            workers[seated] = start_worker(seated);
        for (int i = 0; i < seated; i++) {
            int status = workers[i] ? look_in_on(workers[i], &board->seats[i]) : STILL_RUNNING;
            if (status == STILL_RUNNING)
                continue;
            worst = status ? status : worst;
            workers[i] = status && recover(&board->seats[i], status) ? start_worker(i) : 0;
            running -= !workers[i];
        }
    }
    return worst;
}

int main(int count, char **arguments)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!read_options(count, arguments) || !select_groups(arguments + optind + 1)) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    chosen.device = arguments[optind];
    bare_memory |= chosen.one_process;
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED) {
        perror("mmap");
        return EXIT_FAILURE;
    }
    board->reported_at_s = board->started_at_s = now_s();
    int status = chosen.one_process ? work_in_seat(0) : supervise();
    if (board->stage == STAGE_PLANNING)
        return status < 0 ? EXIT_FAILURE : status;
    bool passed = print_summary() && status == EXIT_SUCCESS;
    printf("%s in %.1f s, of which %.1f s to plan and compile\n", passed ? "PASSED" : "FAILED",
           now_s() - board->started_at_s,
           (board->compiled_at_s ? board->compiled_at_s : now_s()) - board->started_at_s);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
