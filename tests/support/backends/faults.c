/* The faults are real: these crash, hang and write where they should not. */
#include "tests/support/backends/faults.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

const char *const fault_names[FAULT_COUNT] = {
    "wrong",      "nan",     "silent",   "sloppy",  "no_bias",        "trusting",
    "unsteady",   "overrun", "underrun", "greedy",  "vandal",         "crash",
    "crash_once", "hang",    "poison",   "compile", "compiler_crash", "compiler_hang",
};

static void crash(void)
{
    signal(SIGSEGV, SIG_DFL); /* a sanitizer would catch it, and exit */
    raise(SIGSEGV);
}

static void hang(void)
{
    for (;;)
        pause();
}

bq_status fault_compile(fault kind)
{
    if (kind == FAULT_COMPILER_CRASH)
        crash();
    if (kind == FAULT_COMPILER_HANG)
        hang();
    return kind == FAULT_COMPILE ? bq_fail(BQ_ERR_COMPILE, "matmul.cu(1): error: planted") : BQ_OK;
}

static void alter(bq_dtype dtype, void *output, float factor, float addend)
{
    float value = 0;
    bq_to_floats(dtype, output, &value, 1);
    value = value * factor + addend;
    bq_from_floats(dtype, &value, output, 1);
}

static void spoil(fault kind, const bq_problem *problem, const bq_call *call)
{
    static unsigned calls;
    size_t size = bq_dtype_bytes(problem->activation);
    char *y = call->y;
    char *end = y + ((call->tokens - 1) * call->y_stride + problem->n) * size;
    char *workspace = call->workspace;
    switch (kind) {
    case FAULT_WRONG:
        alter(problem->activation, end - size, 1, 1);
        break;
    case FAULT_NAN:
        alter(problem->activation, y, NAN, 0);
        break;
    case FAULT_SLOPPY:
        for (; y < end; y += size)
            alter(problem->activation, y, 1.01F, 0);
        break;
    case FAULT_TRUSTING:
        alter(problem->activation, y, 1, (float)(unsigned char)workspace[0]);
        break;
    case FAULT_UNSTEADY: /* by the workspace, so that it does not matter how many calls there are */
        y[0] = (char)((y[0] & ~1) | (workspace[0] >> 1 & 1));
        break;
    case FAULT_OVERRUN:
        memset(end, 0, size);
        break;
    case FAULT_UNDERRUN:
        y[-1] = 0;
        break;
    case FAULT_GREEDY:
        workspace[call->workspace_bytes + 7] = 0;
        break;
    case FAULT_VANDAL:
        if (++calls > 1)
            memset((void *)call->x, 0, problem->k * size);
        break;
    default:
        break;
    }
}

bq_status fault_run(fault kind, const bq_instance *instance, const bq_call *call,
                    bq_status (*right)(const bq_instance *instance, const bq_call *call))
{
    if (kind == FAULT_CRASH ||
        (kind == FAULT_CRASH_ONCE && open("crashed", O_WRONLY | O_CREAT | O_EXCL, 0600) >= 0))
        crash();
    if (kind == FAULT_HANG)
        hang();
    if (kind == FAULT_POISON)
        return bq_fail(BQ_ERR_DEVICE, "an illegal memory access was encountered");
    if (kind == FAULT_SILENT)
        return BQ_OK;
    bq_call changed = *call;
    changed.bias = kind == FAULT_NO_BIAS ? NULL : call->bias;
    bq_status status = right(instance, &changed);
    spoil(kind, instance->site.problem, call);
    return status;
}

void fault_families(const char *prefix, const bq_family *model, bq_family families[FAULT_COUNT])
{
    static char names[FAULT_COUNT][32];
    static int32_t values[FAULT_COUNT];
    static bq_axis axes[FAULT_COUNT];
    for (int i = 0; i < FAULT_COUNT; i++) {
        snprintf(names[i], sizeof names[i], "%s_%s", prefix, fault_names[i]);
        values[i] = i;
        axes[i] = (bq_axis){ "fault", &values[i], 1 };
        families[i] = *model;
        families[i].name = names[i];
        families[i].axes = &axes[i];
        families[i].axis_count = 1;
    }
}
