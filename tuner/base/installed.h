/* The files that come with bqtune. They are found from the program's own, so the tree can move. */
#ifndef BQ_TUNER_BASE_INSTALLED_H
#define BQ_TUNER_BASE_INSTALLED_H

#include <limits.h>

#include "bq_base.h"

/* For free(). */
char *bq_beside_program(const char *relative);

/* The absolute path of the folder that holds configs/. */
bq_status bq_data_folder(char folder[PATH_MAX]);

/* `given`, or `shipped` filled in, if it names a shipped config and no file or model. */
const char *bq_config_path(const char *given, char shipped[PATH_MAX]);

#endif
