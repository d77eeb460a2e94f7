#include "cuda/plain/floats.h"

#include <stdio.h>

enum { ALIGNMENT = 256, REDO_GROUPS = 4, REDO_THREADS = 128 * REDO_GROUPS, REDO_BLOCKS_A_UNIT = 4 };

/* For about 16 columns each. */
static int narrow_threads(const bq_problem *problem)
{
    return (int)bq_least(bq_round_up(problem->k, 1024) / 16, 512);
}

bq_source_text bq_floats_matmul_source(const bq_family *matmul, bq_source_text source)
{
    return bq_cuda_source_after(
        bq_floats_narrows(matmul) ? "#define SCALED_X 1" : "#define INPUT F32", source);
}

bq_source_text bq_floats_source(const bq_site *site, int kernel)
{
    bq_site packed = { .problem = site->problem };
    char definitions[80];
    if (kernel == BQ_FLOATS_NARROW) {
        snprintf(definitions, sizeof definitions, "constexpr int THREADS = %d;\n",
                 narrow_threads(site->problem));
        return (bq_source_text){ "narrow",
                                 bq_cuda_form_source(&packed, "plain/narrow.cu", definitions) };
    }
    snprintf(definitions, sizeof definitions,
             "#define INPUT F32\nconstexpr int TOKENS = 1, K_GROUPS = %d;\n", REDO_GROUPS);
    return (bq_source_text){ "redo", bq_cuda_form_source(&packed, "plain/redo.cu", definitions) };
}

double bq_floats_us(const bq_site *site, double rows)
{
    return 3 + 7 * rows * (double)site->problem->k / site->device->caps.bytes_per_us;
}

static int64_t pitch_of(int64_t k)
{
    return 2 * bq_round_up(k, 64);
}

size_t bq_floats_bytes(const bq_problem *problem, int64_t rows, int64_t places)
{
    return bq_round_up(rows * pitch_of(problem->k) + (rows + places) * (int64_t)sizeof(float),
                       ALIGNMENT);
}

bq_cuda_floats bq_floats_of(const bq_cuda_product *product, void *workspace, int64_t places,
                            int tile_tokens)
{
    int64_t pitch = pitch_of(product->k);
    float *scales = (float *)((char *)workspace + product->m * pitch);
    bq_cuda_floats floats = {
        *product, workspace, pitch, scales, scales + product->m, places, tile_tokens,
    };
    floats.product.weights_pitch = product->tail_pitch; /* even if the matmul's are decoded */
    return floats;
}

bq_status bq_floats_launch(const bq_site *site, void *const kernels[BQ_FLOATS_KERNELS], int kernel,
                           const bq_cuda_floats *floats, bq_stream stream)
{
    bq_launch request = { .blocks = { floats->places },
                          .threads = narrow_threads(site->problem),
                          .shared_bytes = REDO_GROUPS * 64 * sizeof(float),
                          .dependent = true,
                          .arguments = (void *[]){ (void *)floats } };
    if (kernel == BQ_FLOATS_REDO) {
        request.blocks[0] = bq_cuda_padded_rows(site->problem) / 64;
        request.blocks[1] =
            bq_least(bq_ceil_div(floats->places, REDO_THREADS),
                     bq_ceil_div(REDO_BLOCKS_A_UNIT * site->device->caps.units, request.blocks[0]));
        request.threads = REDO_THREADS;
    }
    return bq_cuda_launch(site->device, kernels[kernel], &request, stream);
}
