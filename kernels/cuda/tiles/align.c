/* An x that TMA and cp.async cannot read is first copied to the workspace, by align.cu. */
#include "cuda/tiles/tiles.h"

enum { THREADS = BQ_CUDA_ALIGNING_THREADS, ELEMENT_BYTES = 2, CELL_BYTES = 16, ALIGNMENT = 256 };

static int64_t rows_of(const bq_problem *problem, const bq_call *call)
{
    return problem->op == BQ_OP_GATHER ? call->x_slots * call->slot_rows : call->tokens;
}

static int64_t columns_of(const bq_problem *problem)
{
    return problem->k ? problem->k : problem->hidden;
}

bq_source_text bq_cuda_align_source(void)
{
    return (bq_source_text){ "align", bq_cuda_source(0, BQ_DTYPE_BF16, "tiles/align.cu", "") };
}

size_t bq_cuda_staging_bytes(const bq_instance *instance, const bq_call *call)
{
    const bq_problem *problem = instance->site.problem;
    int64_t rows = rows_of(problem, call), pitch = rows > 1 ? call->x_stride * ELEMENT_BYTES : 0;
    if (((uintptr_t)call->x | pitch) % CELL_BYTES == 0)
        return 0;
    return bq_round_up(rows * bq_round_up(columns_of(problem), 64) * ELEMENT_BYTES, ALIGNMENT);
}

bq_status bq_cuda_align_x(const bq_instance *instance, void *kernel, bq_call *call,
                          bq_stream stream)
{
    const bq_site *site = &instance->site;
    size_t bytes = bq_cuda_staging_bytes(instance, call);
    int64_t rows = rows_of(site->problem, call), from_pitch = call->x_stride * ELEMENT_BYTES;
    unsigned k = columns_of(site->problem);
    if (bytes || rows == 1)
        call->x_stride = bq_round_up(k, 64);
    if (!bytes)
        return BQ_OK;
    const void *from = call->x;
    int64_t pitch = call->x_stride * ELEMENT_BYTES;
    call->x = call->workspace;
    call->workspace = (char *)call->workspace + bytes;
    call->workspace_bytes -= bytes;
    bq_launch request = {
        .blocks = { rows, bq_least(bq_ceil_div(k, 8 * THREADS),
                                   bq_ceil_div(16 * site->device->caps.units, rows)) },
        .threads = THREADS,
        .dependent = site->dependent_launch,
        .arguments = (void *[]){ (void *)&from, &from_pitch, (void *)&call->x, &pitch, &k },
    };
    return bq_cuda_launch(site->device, kernel, &request, stream);
}

bq_status bq_cuda_launch_aligned(const bq_instance *instance, bq_cuda_step_launch *launch,
                                 const bq_call *call, bq_stream stream)
{
    bq_call aligned = *call;
    BQ_TRY(bq_cuda_align_x(instance, instance->kernels[1], &aligned, stream));
    bq_cuda_step step = bq_cuda_step_of(&instance->site, &aligned);
    if (aligned.x != call->x)
        step.dependent = step.early = true;
    return launch(instance, &step, stream);
}
