/*
 * From master weights to packed ones, an expert at a time through the workspace.
 *
 * A layout's survey waits for the device, so it is left out. The weight counts as too narrow for
 * every type but BF16, whose kernels take the scales of any values below 2^126.
 */
#include "bq_training.h"
#include "runtime/runtime.h"

static const unsigned ALL_BUT_BF16 = ~(1U << BQ_DTYPE_BF16);

static bq_status check_problem(const bq_problem *problem)
{
    if (problem->op == BQ_OP_GROUPED && problem->format == BQ_FORMAT_MXFP8 &&
        problem->activation == BQ_DTYPE_BF16 && problem->gating != BQ_GATING_SEPARATE)
        return BQ_OK;
    return bq_fail(
        BQ_ERR_UNSUPPORTED,
        "master weights need a grouped problem in mxfp8 and bf16, with no separate gate");
}

static size_t scales_offset(const bq_problem *problem)
{
    size_t codes = bq_codes_bytes(problem->format, problem->n, problem->k);
    return bq_round_up((int64_t)codes, BQ_ALIGNMENT);
}

size_t bq_master_workspace_bytes(const bq_problem *problem)
{
    bq_problem ours;
    if (bq_problem_read(problem, &ours) != BQ_OK || check_problem(&ours) != BQ_OK)
        return 0;
    return scales_offset(&ours) + bq_scales_bytes(ours.format, ours.n, ours.k);
}

static bq_status read_master(const bq_weight *weight, const bq_master *theirs, bq_master *master)
{
    const bq_device *device = &weight->context->device;
    BQ_TRY(check_problem(&weight->problem));
    if (!device->driver->quantize && !device->caps.host_memory)
        return bq_fail(BQ_ERR_UNSUPPORTED,
                       "the %s back end cannot quantize weights; use bq_quantize on the host",
                       device->caps.backend);
    BQ_TRY(bq_struct_read("bq_master", theirs, master, sizeof *master));
    if (!master->values || !bq_is_aligned(master->values, bq_dtype_bytes(BQ_DTYPE_BF16)))
        return bq_fail(BQ_ERR_INPUT, "the master values are NULL, or not aligned to 2 bytes");
    size_t needed = bq_master_workspace_bytes(&weight->problem);
    if (!master->workspace || master->workspace_bytes < needed ||
        !bq_is_aligned(master->workspace, BQ_ALIGNMENT))
        return bq_fail(BQ_ERR_INPUT, "quantizing needs %zu bytes of workspace, aligned to %d",
                       needed, BQ_ALIGNMENT);
    return BQ_OK;
}

static bq_status pack_expert(bq_weight *weight, const bq_master *master, int64_t expert,
                             bq_stream stream)
{
    const bq_device *device = &weight->context->device;
    bq_problem part = bq_problem_part(&weight->problem, 0);
    bq_tensor tensor =
        BQ_INIT(bq_tensor, .format = part.format, .on_device = !device->caps.host_memory,
                .n = part.n, .k = part.k, .codes = master->workspace,
                .scales = (char *)master->workspace + scales_offset(&part), .tensor_scale = 1);
    bq_activations rows = { .format = part.format,
                            .dtype = BQ_DTYPE_BF16,
                            .rows = part.n,
                            .k = part.k,
                            .x = (const uint16_t *)master->values + expert * part.n * part.k,
                            .x_stride = part.k };
    BQ_TRY(device->driver->quantize
               ? device->driver->quantize(device, &rows, tensor.codes, tensor.scales, stream)
               : bq_activations_quantize(&rows, tensor.codes, tensor.scales));
    *(weight->part_scales ? &weight->part_scales[expert] : &weight->tensor_scale) = 1;
    bq_site site = { .device = device, .problem = &part, .layout = weight->layout };
    size_t offset = bq_part_offset(weight->layout, &weight->problem, expert, 0);
    return weight->layout->pack(&site, &tensor, &(bq_survey){ .largest_scale = 1 },
                                (char *)weight->packed + offset, stream);
}

bq_status bq_weight_requantize(bq_weight *weight, const bq_master *master, bq_stream stream)
{
    BQ_REQUIRE(weight);
    if (weight->too_narrow != ALL_BUT_BF16)
        return bq_fail(BQ_ERR_INPUT, "this weight's values did not come from bq_weight_quantize");
    bq_master ours = { 0 };
    BQ_TRY(read_master(weight, master, &ours));
    weight->unchanging = false; /* this is the one write that libbq does not wait for */
    for (int64_t expert = 0; expert < weight->problem.experts; expert++)
        BQ_TRY(pack_expert(weight, &ours, expert, stream));
    return BQ_OK;
}

bq_status bq_weight_quantize(bq_context *context, const bq_problem *problem,
                             const bq_master *master, const bq_weight_options *options,
                             bq_weight **weight)
{
    BQ_REQUIRE(weight);
    *weight = NULL;
    BQ_REQUIRE(context);
    bq_stream stream = NULL;
    BQ_TRY(bq_weight_begin(context, problem, options, &stream, weight));
    (*weight)->too_narrow = (*weight)->too_narrow_across = ALL_BUT_BF16;
    return bq_weight_keep_if_made(bq_weight_requantize(*weight, master, stream), weight);
}
