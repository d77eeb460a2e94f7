/* The report that lies beside the table of a config that names a model. */
#include <stdio.h>
#include <stdlib.h>

#include "tuner/base/output.h"
#include "tuner/base/text.h"
#include "tuner/report/report.h"

/* For free(). NULL unless the config names a model. */
static char *path_of(const bq_config *config, const char *folder)
{
    return config->model_count ? bq_text("%s/%s_report.html", folder, config->name) : NULL;
}

bq_status bq_model_report_prepare(const bq_config *config, const char *folder)
{
    char *path = path_of(config, folder);
    bq_status status = bq_output_spares_databases(path);
    if (status == BQ_OK && path)
        status = bq_output_check(path);
    free(path);
    return status;
}

bq_status bq_model_report_save(bq_db *db, const bq_config *config, const char *folder)
{
    char *path = path_of(config, folder);
    bq_status status = path ? bq_report_save(db, path) : BQ_OK;
    if (path && status == BQ_OK)
        printf("Open %s in a browser for the report.\n", path);
    free(path);
    return status;
}
