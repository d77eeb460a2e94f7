/*
 * What passes between bqtune and its child processes. Both ends are one executable, so messages are
 * bare structs, and families and layouts go by name.
 *
 * Requests and replies use a socket. What the child is doing, and when that should be over, lies in
 * shared memory, the watchdog: the parent can read it after a crash, and is not woken while a call
 * is timed.
 */
#ifndef BQ_TUNER_WORKER_WIRE_H
#define BQ_TUNER_WORKER_WIRE_H

#include <stdatomic.h>

#include "tuner/worker/worker.h"

enum { BQ_SOCKET_FILE = 3, BQ_WATCHDOG_FILE = 4, BQ_NAME_BYTES = 64 };

/* The time allowed for a step that runs no plan. */
#define BQ_SETUP_SECONDS 180.0

typedef enum bq_stage {
    BQ_STAGE_SETUP, /* a fault here is no plan's */
    BQ_STAGE_LOAD,
    BQ_STAGE_RUN,
} bq_stage;

typedef struct bq_watchdog {
    _Atomic double began, deadline; /* by bq_now */
    _Atomic int stage;
    _Atomic size_t plan_index;
} bq_watchdog;

void bq_watchdog_set(bq_watchdog *watchdog, bq_stage stage, double seconds);

typedef enum bq_request_kind {
    BQ_REQUEST_SURVEY,     /* gives bq_found_device[] */
    BQ_REQUEST_COMPILE,    /* gives nothing */
    BQ_REQUEST_OPEN,       /* gives bq_opened; the rest need it first */
    BQ_REQUEST_CANDIDATES, /* gives bq_candidate[], whose family pointers mean nothing */
    BQ_REQUEST_DEFAULT,    /* gives bq_named_plan */
    BQ_REQUEST_SENSE,      /* gives bq_vitals */
    BQ_REQUEST_SCREEN,     /* these give bq_finding[], one for each plan */
    BQ_REQUEST_RACE,
    BQ_REQUEST_TIME,
    BQ_REQUEST_LINEUPS, /* each of whose plans only stands for a lineup */
} bq_request_kind;

typedef struct bq_named_plan {
    char family[BQ_NAME_BYTES]; /* empty for the call that libbq dispatches */
    bq_params params;
    size_t lineup;
} bq_named_plan;

typedef struct bq_named_call {
    bq_problem problem;
    char layout[BQ_NAME_BYTES];
    bool after_other;
    bq_named_plan plans[BQ_MAX_LINEUPS];
    bool dependent[BQ_MAX_LINEUPS];
} bq_named_call;

typedef struct bq_request {
    bq_request_kind kind;
    bq_method method;
    double timeout_s, compile_timeout_s;
    bq_caps caps; /* to compile for */
    bq_problem problem;
    char layout[BQ_NAME_BYTES]; /* empty for the one that libbq picks */
    int64_t tokens;
    bq_routing routing;
    double to_beat_us;
    bool host_time;
    size_t rounds, plan_count;
    bq_named_plan plans[BQ_MAX_RACED];
    size_t call_count;
    bq_named_call calls[BQ_MAX_CALLS];
} bq_request;

typedef struct bq_reply {
    bq_status status;
    /* Unless BQ_OUTCOME_OK, the process is spoilt, and the plan under way is the suspect. */
    bq_outcome fault;
    bool proven; /* beyond doubt, so the plan need not repeat it */
    char message[BQ_MESSAGE_BYTES];
    size_t payload_bytes;
} bq_reply;

typedef struct bq_library {
    char family[BQ_NAME_BYTES], version[128];
    bool missing;
} bq_library;

typedef struct bq_opened {
    bq_caps caps;
    size_t library_count;
    bq_library libraries[];
} bq_opened;

typedef struct bq_finding {
    bq_measurement measurement;
    bq_dispatch dispatch;
} bq_finding;

/* `subject` may be NULL. */
bq_request bq_request_for(bq_request_kind kind, const bq_worker_options *options,
                          const bq_subject *subject);
bq_named_plan bq_plan_name(const bq_plan *plan);
bq_status bq_plan_find(const bq_named_plan *named, bq_plan *plan);

/* False if the other end has gone. */
bool bq_wire_send(int socket, const void *bytes, size_t count);
bool bq_wire_receive(int socket, void *bytes, size_t count);

#endif
