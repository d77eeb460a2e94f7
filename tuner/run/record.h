/* Between studies and the database. A failure stops the whole run, and gives false. */
#ifndef BQ_TUNER_RUN_RECORD_H
#define BQ_TUNER_RUN_RECORD_H

#include "tuner/run/session.h"

/* Commits an experiment, and has the study absorb it. */
bool bq_record_experiment(bq_thread *thread, bq_study *study, const bq_experiment *experiment);

/* The counts at which earlier runs decided the thread's task, for free(). */
bq_counts bq_record_decided(bq_thread *thread);

/* Has a new study absorb the experiments that earlier runs committed in this environment. */
bool bq_record_replay(bq_thread *thread, bq_study *study);

/* Stores the task's chosen table and the winners of its listed counts, or withdraws its table. */
bool bq_record_task(bq_thread *thread, bq_task *task);

/* Stores a descent's picks, with the tables that they change. */
struct bq_descent;
bool bq_record_picks(bq_thread *thread, const struct bq_descent *descent);

/* Counts a visit to the thread's task, for the runs to come. */
bool bq_record_visit(bq_thread *thread, bool finished);

/* Gives the study's points the winners of the nearest other problems and devices. */
bool bq_record_hints(bq_thread *thread, bq_study *study);

#endif
