/* Between jobs and the database. A failure stops the whole run, and each function returns false. */
#ifndef BQ_TUNER_RUN_RECORD_H
#define BQ_TUNER_RUN_RECORD_H

#include "tuner/run/session.h"

/* Commits a heat, and has the job absorb it. */
bool bq_record_heat(bq_lane *lane, bq_job *job, const bq_heat *heat);

/* The counts at which earlier runs decided the lane's task, for free(). */
bq_counts bq_record_decided(bq_lane *lane);

/* Has a new job absorb the heats that earlier runs committed in this environment. */
bool bq_record_replay(bq_lane *lane, bq_job *job);

/* Stores the task's chosen table and the champions of its listed counts, or withdraws its table. */
bool bq_record_task(bq_lane *lane, bq_task *task);

/* Counts a visit to the lane's task, for the runs to come. */
bool bq_record_visit(bq_lane *lane, bool finished);

/* Gives the job's points the winners of the nearest other problems and devices. */
bool bq_record_hints(bq_lane *lane, bq_job *job);

#endif
