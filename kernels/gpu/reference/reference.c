/* The float64 reference and the comparison with it, on the GPU. */
#include "gpu/records/records.h"

enum { REFERENCE_TILE = 64, THREADS = 256, COMPARING_BLOCKS = 1024 };

bq_status bq_gpu_reference(const bq_device *device, const bq_operands *operands, bq_answer *answers,
                           bq_stream stream)
{
    void *kernel;
    bq_status status = bq_gpu_kernel(device, operands->weights->format, operands->activation,
                                     "reference/reference.cu", "reference", &kernel);
    if (status != BQ_OK || device->offline || operands->tokens == 0)
        return status;
    bq_gpu_tensor w = bq_gpu_tensor_of(operands->weights);
    bq_operands in = *operands;
    int m = (int)in.tokens;
    in.x_stride = in.x_stride ? in.x_stride : w.k;
    bq_launch launch = {
        .blocks = { bq_ceil_div(w.n, REFERENCE_TILE),
                    bq_min(bq_ceil_div(m, REFERENCE_TILE), BQ_GPU_MOST_GRID_HEIGHT) },
        .threads = THREADS,
        .arguments = (void *[]){ &w, &in.x, &in.bias, &in.x_stride, &m, &answers },
    };
    return bq_gpu_launch(device, kernel, &launch, stream);
}

/* Adds to a tally on the host, by way of the device's. */
static bq_status count(const bq_device *device, void *kernel, const bq_launch *launch,
                       bq_tally *tally, bq_stream stream)
{
    const bq_driver *driver = device->driver;
    bq_gpu_state *state = device->state;
    bq_status status =
        state->tally ? BQ_OK : driver->allocate(device, sizeof *tally, &state->tally);
    if (status == BQ_OK)
        status = driver->copy(device, state->tally, tally, sizeof *tally, stream);
    if (status == BQ_OK)
        status = bq_gpu_launch(device, kernel, launch, stream);
    if (status == BQ_OK)
        status = driver->copy(device, tally, state->tally, sizeof *tally, stream);
    return status == BQ_OK ? driver->synchronize(device, stream) : status;
}

bq_status bq_gpu_compare(const bq_device *device, const bq_judging *judging, bq_tally *tally,
                         bq_stream stream)
{
    void *kernel;
    bq_judging in = *judging;
    bq_status status =
        bq_gpu_kernel(device, 0, in.dtype, "reference/compare.cu", "compare", &kernel);
    if (status != BQ_OK || device->offline || in.tokens == 0)
        return status;
    bq_gpu_state *state = device->state;
    int64_t across = bq_ceil_div(in.n, THREADS);
    bq_launch launch = {
        .blocks = { across,
                    bq_min(bq_ceil_div(in.tokens, 4), bq_ceil_div(COMPARING_BLOCKS, across)) },
        .threads = THREADS,
        .arguments = (void *[]){ &in, &state->tally },
    };
    pthread_mutex_lock(&state->lock);
    status = count(device, kernel, &launch, tally, stream);
    pthread_mutex_unlock(&state->lock);
    return status;
}
