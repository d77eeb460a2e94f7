/*
 * The worker's client, and the assigning of blame.
 *
 * A fault may be the late effect of an earlier plan's stray write, or of the device itself. So the
 * suspect runs again, alone, in a fresh process, and is blamed only if it faults again and the
 * device can be opened afterwards. A device that cannot be opened again, or that faults twice while
 * no plan is running, is lost.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/worker/child.h"

/* How often a race may fault, with no plan doing so alone, before the suspect is left out. */
enum { MOST_UNEXPLAINED = 3 };

struct bq_worker {
    bq_worker_options options;
    bq_child child;
    bq_opened *opened; /* by the first process */
    int starts;
};

bq_status bq_worker_survey(const bq_worker_options *options, bq_found_device **devices,
                           size_t *count)
{
    bq_child child = { 0 };
    bq_request request = bq_request_for(BQ_REQUEST_SURVEY, options, NULL);
    bq_response response = bq_child_ask(&child, options, &request);
    bq_child_stop(&child);
    *devices = response.payload;
    *count = response.payload ? response.reply.payload_bytes / sizeof **devices : 0;
    return bq_wrap(bq_response_status(&response), "listing devices");
}

static bq_response open_device(bq_worker *worker)
{
    worker->starts++;
    bq_request request = bq_request_for(BQ_REQUEST_OPEN, &worker->options, NULL);
    bq_response response = bq_child_ask(&worker->child, &worker->options, &request);
    if (!response.payload)
        bq_child_stop(&worker->child);
    return response;
}

bq_status bq_worker_start(const bq_worker_options *options, bq_worker **worker)
{
    *worker = NULL;
    bq_worker *made = BQ_NEW(bq_worker, 1);
    made->options = *options;
    bq_response response = open_device(made);
    made->opened = response.payload;
    if (made->opened)
        *worker = made;
    else
        free(made);
    return bq_response_status(&response);
}

void bq_worker_stop(bq_worker *worker)
{
    if (!worker)
        return;
    bq_child_stop(&worker->child);
    free(worker->opened);
    free(worker);
}

const bq_caps *bq_worker_caps(const bq_worker *worker)
{
    return &worker->opened->caps;
}

const char *bq_worker_library(const bq_worker *worker, const bq_family *family)
{
    for (size_t i = 0; i < worker->opened->library_count; i++) {
        const bq_library *library = &worker->opened->libraries[i];
        if (strcmp(library->family, family->name) == 0)
            return library->missing ? NULL : library->version;
    }
    return family->library ? NULL : "";
}

int bq_worker_starts(const bq_worker *worker)
{
    return worker->starts;
}

static bq_response lost(const bq_worker *worker, const char *cause)
{
    bq_response response = { .reply.status = BQ_ERR_DEVICE };
    snprintf(response.reply.message, sizeof response.reply.message,
             "the device %.40s (%s) was lost: %.800s", worker->options.device,
             worker->opened->caps.name, cause);
    return response;
}

static bool is_fault(const bq_response *response)
{
    return response->reply.fault != BQ_OUTCOME_OK && response->reply.fault != BQ_OUTCOME_ABANDONED;
}

static bool is_fine(const bq_response *response)
{
    return response->reply.fault == BQ_OUTCOME_OK && response->reply.status == BQ_OK;
}

/* Makes sure of a running process. The response has no payload, and is never a fault. */
static bq_response revive(bq_worker *worker)
{
    if (worker->child.pid)
        return (bq_response){ 0 };
    bq_response response = open_device(worker);
    const bq_opened *opened = response.payload;
    const bq_caps *before = &worker->opened->caps;
    bool same = opened && strcmp(opened->caps.name, before->name) == 0 &&
                strcmp(opened->caps.bus, before->bus) == 0;
    free(response.payload);
    response.payload = NULL;
    if (same || response.reply.fault == BQ_OUTCOME_ABANDONED)
        return response;
    bq_child_stop(&worker->child);
    return lost(worker,
                is_fine(&response) ? "another has taken its place" : response.reply.message);
}

/* A fault in the response came while a plan was loading or running. */
static bq_response ask(bq_worker *worker, const bq_request *request)
{
    for (int tries = 1;; tries++) {
        bq_response response = revive(worker);
        if (is_fine(&response))
            response = bq_child_ask(&worker->child, &worker->options, request);
        if (!is_fault(&response) || response.stage != BQ_STAGE_SETUP)
            return response;
        if (tries == 2)
            return lost(worker, response.reply.message);
    }
}

static bq_request request_for(const bq_worker *worker, bq_request_kind kind,
                              const bq_subject *subject)
{
    bq_subject whole = *subject;
    if (!whole.layout)
        whole.layout = bq_layout_for(bq_worker_caps(worker), &whole.problem);
    return bq_request_for(kind, &worker->options, &whole);
}

bq_status bq_worker_sense(bq_worker *worker, bq_vitals *vitals)
{
    bq_request request = bq_request_for(BQ_REQUEST_SENSE, &worker->options, NULL);
    bq_response response = ask(worker, &request);
    *vitals = response.payload ? *(const bq_vitals *)response.payload : (bq_vitals){ 0 };
    free(response.payload);
    return bq_response_status(&response);
}

bq_status bq_worker_candidates(bq_worker *worker, const bq_subject *subject,
                               const bq_family *family, bq_candidate **candidates, size_t *count)
{
    bq_request request = request_for(worker, BQ_REQUEST_CANDIDATES, subject);
    request.plans[request.plan_count++] = bq_plan_name(&(bq_plan){ .family = family });
    bq_response response = ask(worker, &request);
    *candidates = response.payload;
    *count = response.payload ? response.reply.payload_bytes / sizeof **candidates : 0;
    for (size_t i = 0; i < *count; i++)
        (*candidates)[i].plan.family = family;
    return bq_wrap(bq_response_status(&response), "listing the plans of %s", family->name);
}

bq_status bq_worker_default(bq_worker *worker, const bq_subject *subject, bq_plan *plan)
{
    bq_request request = request_for(worker, BQ_REQUEST_DEFAULT, subject);
    bq_response response = ask(worker, &request);
    bq_status status =
        response.payload ? bq_plan_find(response.payload, plan) : bq_response_status(&response);
    free(response.payload);
    return status;
}

/* The plans of a request that have no result yet, and where their results belong. */
typedef struct pending {
    bq_request request;
    bq_finding *results[BQ_MAX_RACED];
    int unexplained;
} pending;

static void withdraw(pending *left, size_t plan_index, bq_outcome outcome, const char *message)
{
    left->results[plan_index]->measurement = bq_unmeasured(outcome, message);
    for (size_t i = plan_index + 1; i < left->request.plan_count; i++) {
        left->results[i - 1] = left->results[i];
        left->request.plans[i - 1] = left->request.plans[i];
    }
    left->request.plan_count--;
}

/* Ends the matter, with a response that is no fault. */
static bq_status conclude(pending *left, bq_response *response)
{
    if (response->reply.fault == BQ_OUTCOME_ABANDONED) {
        while (left->request.plan_count)
            withdraw(left, 0, BQ_OUTCOME_ABANDONED, response->reply.message);
        return BQ_OK;
    }
    for (size_t i = 0; response->payload && i < left->request.plan_count; i++)
        *left->results[i] = ((const bq_finding *)response->payload)[i];
    left->request.plan_count = 0;
    free(response->payload);
    return bq_response_status(response);
}

static bq_status blame(bq_worker *worker, pending *left, size_t suspect, const bq_response *fault)
{
    bq_response revived = revive(worker);
    if (!is_fine(&revived))
        return conclude(left, &revived);
    bool loading = fault->stage == BQ_STAGE_LOAD;
    withdraw(left, suspect, loading ? BQ_OUTCOME_COMPILE : fault->reply.fault,
             fault->reply.message);
    return BQ_OK;
}

static bq_status investigate(bq_worker *worker, pending *left, const bq_response *fault)
{
    size_t suspect = fault->plan_index < left->request.plan_count ? fault->plan_index : 0;
    if (fault->reply.proven)
        return blame(worker, left, suspect, fault);

    bq_request alone = left->request;
    alone.plans[0] = left->request.plans[suspect];
    alone.plan_count = 1;
    bq_response again = ask(worker, &alone);
    if (is_fault(&again))
        return blame(worker, left, suspect, &again);
    if (left->request.plan_count == 1 || !again.payload)
        return conclude(left, &again);

    const bq_measurement *measured = &((const bq_finding *)again.payload)->measurement;
    if (measured->outcome != BQ_OUTCOME_OK)
        withdraw(left, suspect, measured->outcome, measured->message);
    else if (++left->unexplained >= MOST_UNEXPLAINED)
        withdraw(left, suspect, BQ_OUTCOME_DECLINED, "it faults among other plans, but not alone");
    free(again.payload);
    return BQ_OK;
}

static bq_status measure(bq_worker *worker, const bq_request *request, bq_finding *results)
{
    pending left = { .request = *request };
    for (size_t i = 0; i < request->plan_count; i++) {
        results[i] = (bq_finding){ .measurement = bq_unmeasured(BQ_OUTCOME_ABANDONED, ""),
                                   .dispatch.host_us = NAN };
        left.results[i] = &results[i];
    }
    while (left.request.plan_count) {
        bq_response response = ask(worker, &left.request);
        BQ_TRY(is_fault(&response) ? investigate(worker, &left, &response)
                                   : conclude(&left, &response));
    }
    return BQ_OK;
}

static bq_status measure_plans(bq_worker *worker, bq_request *request, const bq_plan *plans,
                               size_t count, bq_measurement *measurements)
{
    bq_finding results[BQ_MAX_RACED];
    for (size_t i = 0; i < count; i++)
        request->plans[i] = bq_plan_name(&plans[i]);
    request->plan_count = count;
    bq_status status = measure(worker, request, results);
    for (size_t i = 0; i < count; i++)
        measurements[i] = results[i].measurement;
    return status;
}

bq_status bq_worker_screen(bq_worker *worker, const bq_subject *subject, const bq_plan *plan,
                           double to_beat_us, bq_measurement *measurement)
{
    bq_request request = request_for(worker, BQ_REQUEST_SCREEN, subject);
    request.to_beat_us = to_beat_us > 0 ? to_beat_us : INFINITY;
    return measure_plans(worker, &request, plan, 1, measurement);
}

bq_status bq_worker_race(bq_worker *worker, const bq_subject *subject, const bq_plan *plans,
                         size_t count, size_t rounds, bq_measurement *measurements)
{
    if (count > BQ_MAX_RACED || rounds < 1 || rounds > BQ_MAX_SAMPLES)
        return bq_fail(BQ_ERR_INPUT, "a race takes up to %d plans, and 1 to %d rounds",
                       BQ_MAX_RACED, BQ_MAX_SAMPLES);
    bq_request request = request_for(worker, BQ_REQUEST_RACE, subject);
    request.rounds = rounds;
    return measure_plans(worker, &request, plans, count, measurements);
}

bq_status bq_worker_check(bq_worker *worker, const bq_subject *subject, bool dependent,
                          const bq_plan *plans, size_t count, bq_measurement *measurements)
{
    if (count > BQ_MAX_RACED)
        return bq_fail(BQ_ERR_INPUT, "a check takes up to %d plans", BQ_MAX_RACED);
    bq_request request = request_for(worker, BQ_REQUEST_RACE, subject);
    request.method.dependent_launch |= dependent;
    return measure_plans(worker, &request, plans, count, measurements);
}

static void name_call(const bq_sequence_subject *subject, size_t call, const bq_lineup *lineups,
                      size_t count, bq_named_call *named)
{
    named->problem = subject->calls[call].problem;
    named->after_other = subject->calls[call].after_other;
    snprintf(named->layout, sizeof named->layout, "%s", subject->calls[call].layout->name);
    for (size_t i = 0; i < count; i++) {
        named->plans[i] = bq_plan_name(&lineups[i].plans[call]);
        named->dependent[i] = lineups[i].dependent[call];
    }
}

bq_status bq_worker_race_lineups(bq_worker *worker, const bq_sequence_subject *subject,
                                 const bq_lineup *lineups, size_t count, size_t rounds,
                                 bq_measurement *measurements)
{
    if (count > BQ_MAX_LINEUPS || rounds < 1 || rounds > BQ_MAX_SAMPLES ||
        subject->call_count < 1 || subject->call_count > BQ_MAX_CALLS)
        return bq_fail(BQ_ERR_INPUT,
                       "a race takes up to %d lineups of 1 to %d calls, and 1 to %d rounds",
                       BQ_MAX_LINEUPS, BQ_MAX_CALLS, BQ_MAX_SAMPLES);
    bq_request request = bq_request_for(BQ_REQUEST_LINEUPS, &worker->options, NULL);
    request.tokens = subject->tokens;
    request.rounds = rounds;
    request.call_count = subject->call_count;
    for (size_t call = 0; call < subject->call_count; call++)
        name_call(subject, call, lineups, count, &request.calls[call]);
    for (; request.plan_count < count; request.plan_count++)
        request.plans[request.plan_count].lineup = request.plan_count;

    bq_finding results[BQ_MAX_LINEUPS];
    bq_status status = measure(worker, &request, results);
    for (size_t i = 0; i < count; i++)
        measurements[i] = results[i].measurement;
    return status;
}

bq_status bq_worker_time(bq_worker *worker, const bq_subject *subject, const bq_plan *plan,
                         bq_measurement *measurement)
{
    bq_request request = request_for(worker, BQ_REQUEST_TIME, subject);
    return measure_plans(worker, &request, plan, 1, measurement);
}

bq_status bq_worker_time_dispatched(bq_worker *worker, const bq_subject *subject, bool host_time,
                                    bq_dispatch *dispatch, bq_measurement *measurement)
{
    bq_request request = bq_request_for(BQ_REQUEST_TIME, &worker->options, subject);
    request.layout[0] = 0;
    request.host_time = host_time;
    request.plan_count = 1;
    bq_finding result;
    bq_status status = measure(worker, &request, &result);
    *dispatch = result.dispatch;
    *measurement = result.measurement;
    return status;
}
