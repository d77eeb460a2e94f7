/* Progress on standard error: a bar on a terminal, and otherwise a plain line now and then. */
#ifndef BQ_TUNER_RUN_PROGRESS_H
#define BQ_TUNER_RUN_PROGRESS_H

#include "tuner/run/session.h"

/* Call with the session's lock held, as often as you like. */
void bq_progress_show(const bq_session *session);
void bq_progress_clear(void);

/* Notes that the lane's task is a stage further on. */
void bq_progress_advance(bq_lane *lane);

/* A warning that keeps clear of the bar. Any thread may call it. */
void bq_progress_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
