/* Opening and closing a session. Devices come first, so that a missing one leaves no file behind.
 */
#ifndef BQ_TUNER_RUN_SETUP_H
#define BQ_TUNER_RUN_SETUP_H

#include "tuner/run/session.h"

bq_worker_options bq_worker_options_of(const bq_config *config);

/* The session needs its config and its times, and is otherwise zero. Close it whatever happens. */
bq_status bq_session_open_devices(bq_session *session, const char *device);
bq_status bq_session_open_database(bq_session *session, const char *path, bq_db_mode mode);
void bq_session_close(bq_session *session);

#endif
