/*
 * libplanted.so: a CPU family for each fault in faults.h. Each borrows the portable family's kernel
 * and spoils its work. Their estimates are twice that family's, so that none is ever the default.
 * A config picks among them with `families`.
 */
#include "tests/support/backends/faults.h"

static const bq_family *portable(void)
{
    return bq_family_find("cpu_portable");
}

static bq_params portable_params(void)
{
    bq_params params = { 0 };
    for (size_t i = 0; i < portable()->axis_count; i++)
        params.values[i] = portable()->axes[i].count ? portable()->axes[i].values[0] : 1;
    return params;
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    return NULL;
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    bq_params borrowed = portable_params();
    return 2 * portable()->estimate_us(site, &borrowed, tokens);
}

static bq_status load(bq_instance *instance)
{
    return fault_compile((fault)instance->params.values[0]);
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return 256;
}

static bq_status multiply(const bq_instance *instance, const bq_call *call)
{
    bq_instance borrowed = { .site = instance->site, .params = portable_params() };
    return portable()->launch(&borrowed, call, NULL);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    return fault_run((fault)instance->params.values[0], instance, call, multiply);
}

static const bq_family *listed[FAULT_COUNT + 1];

__attribute__((constructor)) static void make_families(void)
{
    static const char *const layouts[] = { "cpu_rows.1", NULL };
    static const bq_family model = { .backend = "cpu",
                                     .layouts = layouts,
                                     .code = "1",
                                     .why_not = why_not,
                                     .estimate_us = estimate_us,
                                     .launch = launch,
                                     .load = load,
                                     .workspace_bytes = workspace_bytes };
    static bq_family families[FAULT_COUNT];
    fault_families("planted", &model, families);
    for (int i = 0; i < FAULT_COUNT; i++)
        listed[i] = &families[i];
}

BQ_API const bq_plugin bq_plugin_entry;
const bq_plugin bq_plugin_entry = { .version = BQ_PLUGIN_VERSION, .families = listed };
