/* Messages between processes, and the names of outcomes. */
#include "tuner/worker/wire.h"

#include <errno.h>
#include <math.h>
#include <sys/socket.h>

#include "tuner/base/cli.h"

const char *bq_outcome_name(bq_outcome outcome)
{
    static const char *const names[] = { "ok",      "wrong",    "crash",    "hang",
                                         "compile", "declined", "abandoned" };
    return names[outcome];
}

void bq_watchdog_set(bq_watchdog *watchdog, bq_stage stage, double seconds)
{
    double now = bq_now();
    watchdog->deadline = now + seconds;
    watchdog->began = now;
    watchdog->stage = (int)stage;
}

bq_request bq_request_for(bq_request_kind kind, const bq_worker_options *options,
                          const bq_subject *subject)
{
    bq_request request = { .kind = kind, .method = options->method, .to_beat_us = INFINITY };
    request.timeout_s = options->timeout_s > 0 ? options->timeout_s : 5;
    request.compile_timeout_s = options->compile_timeout_s > 0 ? options->compile_timeout_s : 120;
    if (subject) {
        request.problem = subject->problem;
        request.tokens = subject->tokens;
        if (subject->routing)
            request.routing = *subject->routing;
        if (subject->layout)
            snprintf(request.layout, sizeof request.layout, "%s", subject->layout->name);
    }
    return request;
}

bq_named_plan bq_plan_name(const bq_plan *plan)
{
    bq_named_plan named = { .params = plan->params };
    snprintf(named.family, sizeof named.family, "%s", plan->family->name);
    return named;
}

bq_status bq_plan_find(const bq_named_plan *named, bq_plan *plan)
{
    *plan = (bq_plan){ named->family[0] ? bq_family_find(named->family) : NULL, named->params };
    if (named->family[0] && !plan->family)
        return bq_fail(BQ_ERR_INPUT, "no plug-in of the worker's has the family %s", named->family);
    return BQ_OK;
}

bq_measurement bq_unmeasured(bq_outcome outcome, const char *message)
{
    bq_measurement none = { .outcome = outcome, .rel_error = NAN, .median_us = NAN, .spread = NAN };
    snprintf(none.message, sizeof none.message, "%s", message);
    return none;
}

bool bq_wire_send(int socket, const void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t sent = send(socket, (const char *)bytes + done, count - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        done += sent > 0 ? (size_t)sent : 0;
    }
    return true;
}

bool bq_wire_receive(int socket, void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t got = recv(socket, (char *)bytes + done, count - done, 0);
        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}
