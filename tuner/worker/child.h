/* The parent's end of one child process, be it a worker or a compiler. */
#ifndef BQ_TUNER_WORKER_CHILD_H
#define BQ_TUNER_WORKER_CHILD_H

#include <sys/types.h>

#include "tuner/worker/wire.h"

/* All zero is a child that is not running. */
typedef struct bq_child {
    pid_t pid;
    int socket;
    bq_watchdog *watchdog;
} bq_child;

typedef struct bq_response {
    bq_reply reply; /* a death, a hang or an abandoned wait shows as its `fault` */
    void *payload;  /* for free(); NULL unless all is well */
    bq_stage stage; /* where a fault came */
    size_t plan_index;
} bq_response;

/* Starts the child if it is not running, and waits for its reply. After a fault it is stopped. */
bq_response bq_child_ask(bq_child *child, const bq_worker_options *options,
                         const bq_request *request);

/* For a request that runs no plan, where any fault is a failure. Sets this thread's message. */
bq_status bq_response_status(const bq_response *response);

void bq_child_stop(bq_child *child);

#endif
