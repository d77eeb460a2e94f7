/*
 * Ways for a plan to misbehave, on the real CPU (libplanted.so, as the families planted_NAME) and
 * on the fake device (libfake.so, as fake_NAME). NAME is the enumerator's end, in lower case.
 */
#ifndef BQ_TESTS_FAULTS_H
#define BQ_TESTS_FAULTS_H

#include "bq_plans.h"

typedef enum fault {
    FAULT_WRONG,    /* the last output is off by one */
    FAULT_NAN,      /* one output is NaN */
    FAULT_SILENT,   /* writes nothing */
    FAULT_SLOPPY,   /* every output is 1% too large: each within its own bound, but not all */
    FAULT_NO_BIAS,  /* ignores the bias */
    FAULT_TRUSTING, /* expects a zeroed workspace */
    FAULT_UNSTEADY, /* the last bit of one output changes from call to call */
    FAULT_OVERRUN,  /* writes just past y */
    FAULT_UNDERRUN, /* writes just before y */
    FAULT_GREEDY,   /* writes just past its workspace */
    FAULT_VANDAL,   /* right once, and then writes over x */
    FAULT_CRASH,
    FAULT_CRASH_ONCE, /* unless the file "crashed" is in the current folder, which it creates */
    FAULT_HANG,
    FAULT_POISON, /* reports a device fault, which on the fake device stays */
    FAULT_COMPILE,
    FAULT_COMPILER_CRASH,
    FAULT_COMPILER_HANG,
    FAULT_COUNT,
} fault;

extern const char *const fault_names[FAULT_COUNT];

bq_status fault_compile(fault kind);
bq_status fault_run(fault kind, const bq_instance *instance, const bq_call *call,
                    bq_status (*right)(const bq_instance *instance, const bq_call *call));

/* Makes a family PREFIX_NAME for each fault. Its one axis has one value, the fault. */
void fault_families(const char *prefix, const bq_family *model, bq_family families[FAULT_COUNT]);

#endif
