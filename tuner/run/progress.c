/* Progress on standard error: a bar on a terminal, and otherwise a line now and then. */
#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tuner/problem/label.h"
#include "tuner/run/session.h"

#define BAR_WIDTH 20

void bq_progress_advance(bq_thread *thread)
{
    pthread_mutex_lock(&thread->session->lock);
    thread->task->progress += (1 - thread->task->progress) / 3;
    pthread_mutex_unlock(&thread->session->lock);
}

/* With a budget, the most that can be left. Without one, a guess from the work done so far. */
static double fraction_done(const bq_session *session, double elapsed_s)
{
    if (isfinite(session->budget_s))
        return fmin(1, elapsed_s / session->budget_s);
    double sum = 0;
    for (size_t i = 0; i < session->task_count; i++)
        sum += session->tasks[i].progress;
    return sum / (double)session->task_count;
}

static void describe(const bq_session *session, double elapsed_s, double fraction, char *line,
                     size_t size)
{
    char left[BQ_DURATION_BYTES] = "?";
    if (fraction > 0)
        bq_duration_text(elapsed_s * (1 - fraction) / fraction, left);
    char label[BQ_LABEL_BYTES] = "";
    for (size_t i = 0; i < session->thread_count; i++)
        if (session->threads[i].task)
            bq_problem_label(&session->threads[i].task->workload->problem, label);
    size_t done = 0;
    for (size_t i = 0; i < session->task_count; i++)
        done += session->tasks[i].done;
    bq_compilers_counts kernels = bq_compilers_wait(session->pool, 0, 0);
    char compiled[48] = "";
    if (kernels.ready + kernels.running)
        (void)snprintf(compiled, sizeof compiled, ", %zu kernels", kernels.ready);
    (void)snprintf(line, size, "%3.0f%%  %s %s left  %zu trials%s, %zu/%zu done  %s",
                   100 * fraction, isfinite(session->budget_s) ? "at most" : "about", left,
                   (size_t)session->trials, compiled, done, session->task_count, label);
}

void bq_progress_show(const bq_session *session)
{
    static double last_line_s;
    double elapsed_s = bq_now() - session->start;
    bool terminal = isatty(STDERR_FILENO);
    if (!terminal && elapsed_s < last_line_s + fmin(fmax(elapsed_s / 5, 2), 60))
        return;
    last_line_s = elapsed_s;
    double fraction = fraction_done(session, elapsed_s);
    char line[320];
    describe(session, elapsed_s, fraction, line, sizeof line);
    if (!terminal) {
        (void)fprintf(stderr, "%s\n", line);
        return;
    }
    struct winsize window = { 0 };
    int columns =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    int room = columns > BAR_WIDTH + 4 ? columns - BAR_WIDTH - 4 : 0;
    (void)fprintf(stderr, "\r[%-*.*s] %.*s\033[K", BAR_WIDTH, (int)(fraction * BAR_WIDTH),
                  "####################", room, line);
}
