/* A plug-in with nothing in it but its need of GNU's OpenMP runtime. */
#include "bq_family.h"

BQ_API const bq_plugin bq_plugin_entry;
const bq_plugin bq_plugin_entry = { .version = BQ_PLUGIN_VERSION };
