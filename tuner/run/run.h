/* Tuning, as a command sees it. session.h says how the parts fit together. */
#ifndef BQ_TUNER_RUN_RUN_H
#define BQ_TUNER_RUN_RUN_H

#include "tuner/deploy/overview.h"
#include "tuner/run/session.h"

/* ---- setup.c. Devices come first, so that a missing one leaves no file behind. ---- */

bq_worker_options bq_worker_options_of(const bq_config *config);
/* The session needs its config and its times, and is otherwise zero. Close it whatever happens. */
bq_status bq_session_open_devices(bq_session *session, const char *device);
bq_status bq_session_open_database(bq_session *session, const char *path, bq_db_mode mode);
void bq_session_close(bq_session *session);

/* models.c. Lists the models' modules, with their weights' errors, and times their baselines. */
bq_status bq_survey_models(bq_session *session, bool with_baselines);
/* schedule.c. Tunes the tasks on all the devices, showing progress, until nothing is left. */
void bq_schedule_run(bq_session *session);
/* sequences.c. That schedule, with time kept for racing the finalists in the order of their calls.
 */
void bq_tune(bq_session *session);
/* Prints what each sequence gained, and returns whether all are finished. */
bool bq_print_sequences(const bq_session *session);
/* summary.c. Prints what won, where it switches, what it gained, and where the time went. */
void bq_print_summary(const bq_session *session, const bq_overviews *overviews);

/* ---- preview.c. These open no device and write no results. ---- */

/* Prints the config's problems, one a line. */
void bq_dry_run(const bq_config *config, double budget_s);
/* Fills the kernel cache for the config's `expect`, until `deadline` at the latest. */
bq_status bq_compile_only(bq_config *config, int compilers, double deadline);

#endif
