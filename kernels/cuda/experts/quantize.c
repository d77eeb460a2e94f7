/* The quantizers of a chain. They give codes to an engine that takes those, and else their values.
 */
#include "cuda/experts/experts.h"

/* Rows that no tile has hold anything, and a row's quantizing is its own affair. */
static bq_cuda_quantizing job_for(const bq_instance *instance, int matmul, const bq_room *room,
                                  const bq_call *call)
{
    const bq_chain *chain = instance->state;
    const bq_problem *problem = instance->site.problem;
    bq_activations middle = { .format = problem->format,
                              .dtype = chain->middle,
                              .rows = room->rows,
                              .k = problem->intermediate,
                              .x = call->x,
                              .x_stride = room->middle_stride,
                              .tensor_scale = call->x_tensor_scale };
    bq_activations x = matmul == BQ_DOWN ? middle : bq_call_activations(problem, call);
    bq_cuda_quantizing job = bq_cuda_quantizing_of(&x);
    if (matmul == BQ_FIRST && problem->op == BQ_OP_MOE && chain->sorts) {
        job.places = (const int *)((char *)call->workspace + room->places);
        job.copies = (int)problem->top_k;
        return job;
    }
    job.rows = (int)room->rows;
    if (matmul == BQ_FIRST && chain->sorts)
        job.sources = (const int *)((char *)call->workspace + room->sources);
    return job;
}

bq_status bq_chain_quantize(const bq_instance *instance, int matmul, const bq_room *room,
                            bq_call *call, bq_stream stream)
{
    const bq_chain *chain = instance->state;
    const bq_cuda_quantizer *quantizer = &chain->quantizers[matmul];
    bool codes = quantizer->output == BQ_CUDA_WRITES_CODES, down = matmul == BQ_DOWN;
    unsigned char *workspace = call->workspace;
    bq_cuda_quantizing job = job_for(instance, matmul, room, call);
    call->tokens = room->stored_rows;
    call->x = job.out = workspace + (down ? room->quantized_middle : room->sorted_x);
    call->x_stride = down ? room->quantized_stride : room->x_stride;
    job.out_pitch =
        call->x_stride * (codes ? 1 : (int64_t)bq_dtype_bytes(instance->site.problem->activation));
    call->x_scales = job.scales = codes ? workspace + room->scales[matmul] : NULL;
    call->x_scale_row_stride = job.scale_row_stride = 1;
    call->x_scale_column_stride = job.scale_column_stride = room->rows;
    if (down && chain->requantizes)
        return BQ_OK;
    return bq_cuda_quantize(instance->site.device, chain->quantizer_kernels[matmul], quantizer,
                            &job, true, stream);
}
