/*
 * A run fits the constants to all that its database holds for the device, each time that has grown
 * by a quarter. So it does that often at first, and some twenty times in all. What each new fit is
 * told of its own worth is how well the one before it foresaw the timings in between.
 *
 * The search's proposals and estimates follow the latest fit. Default plans never do: they are the
 * baseline, which is what libbq does with no table.
 */
#include "tuner/run/learn.h"

#include <math.h>
#include <stdlib.h>

#include "tuner/fit/fit.h"
#include "tuner/run/calibrate.h"

#define POOR 0.07 /* about twice the error of a good fit to an H200 */
#define LAST_FIT_S 3.0
enum { LEAST_NEW_TIMINGS = 32, FIRST_STEPS = 8, STEPS = 3 };

struct bq_learning {
    pthread_mutex_t lock; /* over all but `latest`, which threads read while another fits */
    bq_evidence evidence;
    bq_fitted fit;
    size_t due; /* the run's trials at which to fit again */
    _Atomic(bq_belief *) latest;
    bq_judgement judgement;
};

void bq_learning_start(bq_session *session)
{
    bool any = false;
    for (size_t i = 0; i < session->family_count; i++)
        any |= session->families[i]->costs != NULL;
    const bq_constants *shipped = bq_context_constants(session->offline);
    if (!any || !shipped->count)
        return;
    struct bq_learning *learning = session->learning = BQ_NEW(struct bq_learning, 1);
    pthread_mutex_init(&learning->lock, NULL);
    learning->evidence =
        (bq_evidence){ bq_context_device(session->offline), shipped,
                       .dependent_launch = session->config->timing.dependent_launch &&
                                           session->caps.dependent_launch };
    learning->fit = bq_fit_start(&learning->evidence);
}

void bq_learning_free(struct bq_learning *learning)
{
    if (!learning)
        return;
    for (bq_belief *belief = learning->latest, *earlier = NULL; belief; belief = earlier) {
        earlier = belief->earlier;
        free(belief);
    }
    bq_evidence_free(&learning->evidence);
    pthread_mutex_destroy(&learning->lock);
    free(learning);
}

static void refit(bq_thread *thread, struct bq_learning *learning)
{
    bq_session *session = thread->session;
    bq_evidence *evidence = &learning->evidence;
    size_t foreseen = evidence->sample_count;
    pthread_mutex_lock(&session->database_lock);
    bq_status status = bq_evidence_read(evidence, &session->run);
    pthread_mutex_unlock(&session->database_lock);
    learning->due =
        session->trials + (size_t)bq_max(LEAST_NEW_TIMINGS, (int64_t)evidence->sample_count / 4);
    if (!bq_thread_accept(thread, status))
        return;

    bq_belief *belief = BQ_NEW(bq_belief, 1);
    belief->earlier = learning->latest;
    belief->poor = !(bq_fit_error(evidence, &learning->fit.constants, foreseen) < POOR);
    belief->unfamiliar =
        session->caps.untried || bq_fit_error(evidence, evidence->shipped, 0) > POOR;
    bq_fit_improve(evidence, (bq_fold){ 0 }, belief->earlier ? STEPS : FIRST_STEPS, &learning->fit,
                   belief->rivals, BQ_RIVALS);
    belief->constants = learning->fit.constants;
    learning->latest = belief;
}

bool bq_learn(bq_thread *thread, bq_study *study)
{
    struct bq_learning *learning = thread->session->learning;
    if (!learning)
        return false;
    if (pthread_mutex_trylock(&learning->lock) == 0) {
        if (thread->session->trials >= learning->due && bq_thread_going(thread, INFINITY))
            refit(thread, learning);
        pthread_mutex_unlock(&learning->lock);
    }
    const bq_belief *latest = learning->latest;
    if (study->belief == latest)
        return false;
    study->belief = latest;
    study->site.constants = &latest->constants;
    bq_recalibrate(study);
    return true;
}

double bq_last_fit_s(const bq_session *session)
{
    return session->learning ? fmin(LAST_FIT_S, session->budget_s / 20) : 0;
}

/* It starts afresh, so that one database gives one fit, whatever way the runs took to it. */
bq_status bq_record_fit(bq_session *session)
{
    struct bq_learning *learning = session->learning;
    if (!learning)
        return BQ_OK;
    bq_evidence *evidence = &learning->evidence;
    BQ_TRY(bq_evidence_read(evidence, &session->run));
    bq_fitted fit = bq_fit_start(evidence);
    learning->judgement = bq_fit_finish(evidence, &fit);
    char *text = learning->judgement.why_not ? NULL : bq_fit_text(evidence, &fit.constants);
    /* Timings that are too alike to judge by say nothing against an earlier table's fit. */
    int64_t timings = learning->judgement.lacking ? 0 : (int64_t)evidence->sample_count;
    bq_db_status stored = bq_db_fit_store(&session->run, text, timings);
    free(text);
    return bq_from_db(stored);
}

void bq_print_fit(const bq_session *session)
{
    if (!session->learning || !session->learning->judgement.timings)
        return;
    const bq_judgement *judgement = &session->learning->judgement;
    bq_judgement_print(judgement, stdout);
    if (judgement->why_not)
        printf("Untuned shapes keep the shipped constants: %s.\n", judgement->why_not);
    else
        printf("The table has this fit, for untuned shapes.\n");
    if (judgement->fitted.error > POOR)
        printf("The fit is poor on this device, so tune every shape that matters.\n");
}
