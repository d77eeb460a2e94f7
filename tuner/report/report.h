/*
 * The report: one HTML page that needs no other file. Its charts are drawn here, as SVG, so it also
 * reads where scripts are blocked; the script only finds and sorts problems.
 *
 *     page.c       the page, and its summary
 *     models.c     a model's formats side by side, and where its time goes
 *     problem.c    one problem's entry
 *     charts.c     its charts
 *     axes.c       which axes mattered
 *     records.c    failures, devices and runs
 *     beside.c     where a model's report is written
 *     html.c       the only way in which text reaches the page
 */
#ifndef BQ_TUNER_REPORT_REPORT_H
#define BQ_TUNER_REPORT_REPORT_H

#include <stdio.h>

#include "bq_base.h"
#include "db/db.h"
#include "tuner/config/config.h"

/* By rename. A NULL path is standard output. The same database gives the same bytes. */
bq_status bq_report_save(bq_db *db, const char *path);

/* FOLDER/NAME_report.html, if the config names a model. The first checks that it can be written. */
bq_status bq_model_report_prepare(const bq_config *config, const char *folder);
bq_status bq_model_report_save(bq_db *db, const bq_config *config, const char *folder);

#endif
