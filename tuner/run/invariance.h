/* What a run adds for problems with batch_invariant. */
#ifndef BQ_TUNER_RUN_INVARIANCE_H
#define BQ_TUNER_RUN_INVARIANCE_H

#include "tuner/run/session.h"

/* Appends each such workload again without the option, unless the config has that already. */
void bq_add_twins(bq_config *config);

/* The orders to study the thread's task in, the default plans' first. Any other problem has 0. */
enum { BQ_MOST_ORDERS = 1 + BQ_RANKED_ORDERS };
size_t bq_orders_to_try(bq_thread *thread, const bq_site *site, uint64_t orders[BQ_MOST_ORDERS]);

/* The chosen order, and its price. */
void bq_print_invariance(const bq_session *session, const bq_task *task);

#endif
