/* A problem, as messages name it. */
#ifndef BQ_TUNER_PROBLEM_LABEL_H
#define BQ_TUNER_PROBLEM_LABEL_H

#include "bq_base.h"

/* "dense nvfp4 bf16 n=4096 k=4096". Returns `text`, which holds that of any valid problem. */
#define BQ_LABEL_BYTES 160
const char *bq_problem_label(const bq_problem *problem, char text[BQ_LABEL_BYTES]);
/* The same from a database's JSON, with its routing. One that libbq cannot read is left as it is.
 */
const char *bq_stored_label(const char *json, char text[BQ_LABEL_BYTES]);

#endif
