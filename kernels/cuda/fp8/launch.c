/* Launching the FP8 kernel on weights in cuda_rows.1. */
#include "cuda/fp8/plan.h"

enum { LINE_BYTES = 128 };

static int parts_of(const bq_problem *problem)
{
    return problem->gating == BQ_GATING_SEPARATE ? 2 : 1;
}

bq_cuda_step bq_fp8_step_of(const bq_site *site, const bq_call *call)
{
    bq_problem part = bq_problem_part(site->problem, 0);
    int64_t part_pitch = (int64_t)bq_part_offset(&bq_cuda_rows, &part, 1, 0);
    int parts = parts_of(site->problem);
    bq_cuda_step step = bq_cuda_step_of(site, call);
    step.product.x_pitch = call->x_stride;
    step.product.tail = step.product.weights + bq_cuda_rows_shape_of(&part).scales_offset;
    step.product.tail_pitch = part_pitch * parts;
    step.product.up_tail = part_pitch * (parts - 1);
    step.x_scales = call->x_scales;
    step.scale_row_stride = call->x_scale_row_stride;
    step.scale_column_stride = part.format == BQ_FORMAT_FP8_BLOCK ? call->x_scale_column_stride : 0;
    return step;
}

/* Planes of rows. A box is 128 bytes of some rows. What lies outside is zero, and is not stored. */
static bq_status map_rows(const void *start, unsigned element_bytes, const cuuint64_t sizes[3],
                          const cuuint64_t pitches[2], unsigned box_rows, CUtensorMap *map)
{
    cuuint32_t box[] = { LINE_BYTES / element_bytes, box_rows, 1 }, steps[] = { 1, 1, 1 };
    CUresult result = bq_cuda.cuTensorMapEncodeTiled(
        map, element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 3,
        (void *)start, sizes, pitches, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return bq_cuda_status(result, "describing an FP8 product to the copy engine");
}

static bq_status map_operands(const bq_problem *problem, const bq_wgmma_call *call, bool with_y,
                              CUtensorMap maps[3])
{
    const bq_cuda_product *product = &call->product;
    int parts = parts_of(problem);
    BQ_TRY(map_rows(product->x, 1, (cuuint64_t[]){ product->k, product->m, 1 },
                    (cuuint64_t[]){ product->x_pitch, BQ_FP8_CELL_BYTES }, call->box_tokens,
                    &maps[0]));
    BQ_TRY(map_rows(
        product->weights, 1,
        (cuuint64_t[]){ product->k, problem->n / parts, bq_most(1, problem->experts) * parts },
        (cuuint64_t[]){ bq_cuda_rows_pitch(problem->format, problem->k),
                        product->tail_pitch / parts },
        64, &maps[1]));
    return with_y ? map_rows(product->y, 2, (cuuint64_t[]){ product->n, product->m, 1 },
                             (cuuint64_t[]){ product->y_pitch, BQ_FP8_CELL_BYTES },
                             BQ_FP8_BOX_BYTES / LINE_BYTES, &maps[2])
                  : BQ_OK;
}

static bq_fp8_extras extras_of(const bq_problem *problem, const bq_cuda_step *step)
{
    const bq_cuda_product *product = &step->product;
    int64_t row_bytes = 2 * (problem->n / (problem->gating ? 2 : 1));
    uintptr_t scales = (uintptr_t)step->x_scales / sizeof(float) | step->scale_column_stride;
    return (bq_fp8_extras){
        .x_scales = step->x_scales,
        .row_stride = step->scale_row_stride,
        .column_stride = step->scale_column_stride,
        .scales_in_fours = step->scale_row_stride == 1 && (scales | product->m) % 4 == 0,
        .scale_pitch = (int)bq_cuda_rows_shape_of(problem).scale_pitch, /* which k alone sets */
        .y_codes = step->y_codes,
        .y_scales = step->y_scales,
        .y_codes_pitch = step->y_codes_pitch,
        .y_scale_column_stride = step->y_scale_column_stride,
        .parts = parts_of(problem),
        .wide =
            bq_fp8_suits_tma(product->y, product->y_pitch) && row_bytes % BQ_FP8_CELL_BYTES == 0,
    };
}

bq_status bq_fp8_launch_step(const bq_instance *instance, const bq_cuda_step *step,
                             bq_stream stream)
{
    const bq_site *site = &instance->site;
    bq_fp8_plan plan = { instance->params };
    bq_wgmma_plan dealing = bq_fp8_as_wgmma(&plan);
    bq_fp8_extras extras = extras_of(site->problem, step);
    bq_wgmma_call call;
    CUtensorMap maps[3];
    bq_launch request = bq_wgmma_prepare(instance, &dealing, step, &call);
    if (bq_cuda_is_listed(site))
        call.box_tokens = BQ_FP8_STRIP_TOKENS;
    request.arguments = (void *[]){ &call, &extras, maps };
    bool entered = bq_cuda_enter(site->device);
    bq_status status =
        map_operands(site->problem, &call, extras.wide && bq_fp8_staged_bytes(site, &plan), maps);
    if (status == BQ_OK)
        status = bq_cuda_launch(site->device, instance->kernels[0], &request, stream);
    bq_cuda_leave(entered);
    return status;
}
