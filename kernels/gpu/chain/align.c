/* The step that copies an x which TMA and cp.async cannot read to the end of the workspace. */
#include "gpu/chain/chain.h"

enum { THREADS = BQ_GPU_ALIGNING_THREADS, ELEMENT_BYTES = 2, CELL_BYTES = 16 };

static bool is_aligned(bq_gpu_rows x)
{
    return ((uintptr_t)x.start | x.pitch) % CELL_BYTES == 0;
}

static int64_t pitch_of(const bq_chain *chain)
{
    return bq_round_up(chain->sizes.inputs, 64) * ELEMENT_BYTES;
}

size_t bq_align_bytes(const bq_instance *instance, const bq_call *call)
{
    const bq_chain *chain = instance->state;
    bq_gpu_rows x = bq_callers_x(chain, call);
    bool copies = chain->steps->kind == &bq_align_step && !is_aligned(x);
    return copies ? bq_round_up(x.count * pitch_of(chain), BQ_ALIGNMENT) : 0;
}

static size_t sources(const bq_chain *chain, const bq_stage *stage,
                      bq_source_text texts[BQ_STEP_KERNELS])
{
    (void)chain, (void)stage;
    texts[0] = (bq_source_text){ "align", bq_gpu_source(0, BQ_DTYPE_BF16, "chain/align.cu", "") };
    return 1;
}

static bq_status launch(bq_flow *flow, const bq_stage *stage, void *const *kernels)
{
    bq_gpu_rows from = flow->x, *to = &flow->x;
    if (is_aligned(from))
        return BQ_OK;
    unsigned k = stage->plan.matmul.k;
    to->start = flow->slots[BQ_SLOTS];
    to->pitch = pitch_of(flow->chain);
    int64_t wanted = bq_ceil_div(16 * stage->plan.matmul.device->caps.units, from.count);
    bq_launch request = {
        .blocks = { from.count, bq_min(bq_ceil_div(k, 8 * THREADS), wanted) },
        .threads = THREADS,
        .arguments = (void *[]){ &from.start, &from.pitch, &to->start, &to->pitch, &k },
    };
    return bq_flow_launch(flow, kernels[0], request, true);
}

const bq_step_kind bq_align_step = { sources, .launch = launch };
