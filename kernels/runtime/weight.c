/*
 * Weights: a canonical tensor, packed once in some layout, for any activation type.
 *
 * Layouts only see tensors that the device can reach and that are well aligned. Any other is staged
 * through device memory. Every function here waits for its stream, even after a failure, so nothing
 * is still reading a caller's tensor or a staged copy when it returns.
 */
#include <stdlib.h>
#include <string.h>

#include "format/blocks.h"
#include "runtime/runtime.h"

enum { TENSOR_ALIGNMENT = 16, HOST_STORAGE_ALIGNMENT = 64 };

static bool is_one_tensor(const bq_problem *problem)
{
    return problem->op == BQ_OP_DENSE ? problem->gating != BQ_GATING_SEPARATE
                                      : bq_part_count(problem) == 1;
}

bq_status bq_weight_suits(const bq_weight *weight, const char *what, const bq_problem *problem)
{
    if (is_one_tensor(problem) && !weight->part_scales)
        return bq_check_part(&weight->problem, what, problem->format, problem->n, problem->k);
    bq_geometry ours = bq_problem_geometry(&weight->problem);
    bq_geometry theirs = bq_problem_geometry(problem);
    if (ours.experts != theirs.experts || ours.parts != theirs.parts)
        return bq_fail(BQ_ERR_INPUT,
                       "%s has %" PRId64 " x %" PRId64 " parts, but the weight has %" PRId64
                       " x %" PRId64,
                       what, theirs.experts, theirs.parts, ours.experts, ours.parts);
    for (int64_t i = 0; i < ours.parts; i++) {
        bq_problem own = bq_problem_part(&weight->problem, i);
        bq_problem part = bq_problem_part(problem, i);
        BQ_TRY(bq_check_part(&own, what, part.format, part.n, part.k));
    }
    return BQ_OK;
}

/* A caller's tensor, and the same as a layout may have it. */
typedef struct staging {
    bq_context *context;
    bq_stream stream;
    bq_tensor theirs, ours;
    void *memory; /* NULL where the caller's own will do */
    size_t codes_bytes, scales_bytes;
} staging;

static bq_status read_tensor(const bq_weight *weight, const bq_tensor *theirs, bq_tensor *tensor)
{
    if (!is_one_tensor(&weight->problem)) {
        bq_fail(BQ_ERR_INPUT,
                "these weights are %" PRId64 " tensors; see bq_weight_create_parts and its like",
                bq_part_count(&weight->problem));
        return BQ_ERR_INPUT;
    }
    BQ_TRY(bq_struct_read("bq_tensor", theirs, tensor, sizeof *tensor));
    BQ_TRY(bq_tensor_check_size(theirs));
    if (!tensor->codes || !tensor->scales)
        return bq_fail(BQ_ERR_INPUT, "the tensor's %s are NULL",
                       tensor->codes ? "scales" : "codes");
    if (!bq_format_row_of(weight->problem.format)->tensor_scale)
        tensor->tensor_scale = 1;
    return bq_check_part(&weight->problem, "the tensor", tensor->format, tensor->n, tensor->k);
}

static bq_status begin_staging(const bq_weight *weight, const bq_tensor *tensor, bq_stream stream,
                               staging *stage)
{
    *stage = (staging){ .context = weight->context, .stream = stream };
    BQ_TRY(read_tensor(weight, tensor, &stage->theirs));
    bq_tensor *ours = &stage->ours;
    bool host_memory = weight->context->device.caps.host_memory;
    *ours = stage->theirs;
    ours->on_device = !host_memory;
    if ((host_memory || stage->theirs.on_device) && bq_is_aligned(ours->codes, TENSOR_ALIGNMENT) &&
        bq_is_aligned(ours->scales, TENSOR_ALIGNMENT))
        return BQ_OK;

    stage->codes_bytes = bq_codes_bytes(ours->format, ours->n, ours->k);
    stage->scales_bytes = bq_scales_bytes(ours->format, ours->n, ours->k);
    size_t offset = bq_round_up((int64_t)stage->codes_bytes, BQ_ALIGNMENT);
    BQ_TRY(bq_memory_allocate(stage->context, offset + stage->scales_bytes, &stage->memory));
    ours->codes = stage->memory;
    ours->scales = (char *)stage->memory + offset;
    return BQ_OK;
}

static bq_status transfer(const staging *stage, const bq_tensor *to, const bq_tensor *from)
{
    const bq_device *device = &stage->context->device;
    if (!stage->memory)
        return BQ_OK;
    BQ_TRY(device->driver->copy(device, to->codes, from->codes, stage->codes_bytes, stage->stream));
    return device->driver->copy(device, to->scales, from->scales, stage->scales_bytes,
                                stage->stream);
}

static bq_status end_staging(const staging *stage, bq_status status)
{
    const bq_device *device = &stage->context->device;
    bq_status waited = device->driver->synchronize(device, stage->stream);
    bq_memory_free(stage->context, stage->memory);
    return waited != BQ_OK ? waited : status;
}

static bq_site site_of(const bq_weight *weight)
{
    return (bq_site){ .device = &weight->context->device,
                      .problem = &weight->problem,
                      .layout = weight->layout };
}

/* A captured graph has its kernel fixed, and could not turn to one with a wider range. */
static bq_status check_reliance(const bq_weight *weight, const bq_survey *survey)
{
    unsigned broken =
        weight->relied_on & bq_narrow_bits(survey->too_narrow, survey->too_narrow_across);
    if (!broken)
        return BQ_OK;
    return bq_fail(BQ_ERR_UNSUPPORTED,
                   "the new scales spread too widely for the %s kernels that have run on the old "
                   "ones; create a new weight",
                   broken & BQ_UNFOLDABLE ? "W4A8"
                                          : bq_dtype_name(__builtin_ctz(broken) % BQ_ACROSS_SHIFT));
}

static bq_status survey_staged(const bq_weight *weight, const staging *stage, bq_survey *survey)
{
    const bq_tensor *tensor = &stage->ours;
    BQ_TRY(bq_tensor_check_outer_scale(tensor));
    BQ_TRY(transfer(stage, tensor, &stage->theirs));
    bq_site site = site_of(weight);
    BQ_TRY(weight->layout->survey(&site, tensor, survey, stage->stream));
    return check_reliance(weight, survey);
}

bq_status bq_weight_vet(const bq_weight *weight, const bq_tensor *tensor, bq_stream stream)
{
    staging stage;
    BQ_TRY(begin_staging(weight, tensor, stream, &stage));
    return end_staging(&stage, survey_staged(weight, &stage, &(bq_survey){ 0 }));
}

static bq_status pack_staged(bq_weight *weight, const staging *stage)
{
    const bq_tensor *tensor = &stage->ours;
    bq_site site = site_of(weight);
    bq_survey survey = { 0 };
    BQ_TRY(survey_staged(weight, stage, &survey));
    BQ_TRY(weight->layout->pack(&site, tensor, &survey, weight->packed, stage->stream));
    weight->too_narrow = survey.too_narrow;
    weight->too_narrow_across = survey.too_narrow_across;
    weight->tensor_scale = tensor->tensor_scale;
    return BQ_OK;
}

bq_status bq_weight_update(bq_weight *weight, const bq_tensor *tensor, bq_stream stream)
{
    BQ_REQUIRE(weight);
    staging stage;
    BQ_TRY(begin_staging(weight, tensor, stream, &stage));
    return end_staging(&stage, pack_staged(weight, &stage));
}

bq_status bq_weight_read(const bq_weight *weight, bq_tensor *tensor, bq_stream stream)
{
    BQ_REQUIRE(weight);
    BQ_REQUIRE(tensor);
    if (!weight->layout->unpack)
        return bq_fail(BQ_ERR_UNSUPPORTED, "layout %s cannot be read back", weight->layout->name);
    staging stage;
    BQ_TRY(begin_staging(weight, tensor, stream, &stage));
    stage.ours.tensor_scale = weight->tensor_scale;
    bq_site site = site_of(weight);
    bq_status status = weight->layout->unpack(&site, weight->packed, &stage.ours, stream);
    if (status == BQ_OK)
        status = transfer(&stage, &stage.theirs, &stage.ours);
    BQ_TRY(end_staging(&stage, status));
    tensor->tensor_scale = stage.ours.tensor_scale;
    return BQ_OK;
}

static const bq_layout *pick_layout(bq_context *context, const bq_problem *problem,
                                    const char *name)
{
    if (name)
        return bq_layout_find(name);
    char why[BQ_REASON_BYTES];
    const bq_entry *entry = bq_entry_find(context, problem, NULL, false, why);
    const bq_caps *caps = &context->device.caps;
    const bq_layout *tuned = entry ? bq_layout_find(entry->layout) : NULL;
    return tuned && !(tuned->avoided && tuned->avoided(caps, problem))
               ? tuned
               : bq_layout_for(caps, problem);
}

static bool holds_format(const bq_layout *layout, bq_format format)
{
    const bq_family *family = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++)
        if (bq_family_takes(family, format) && bq_family_reads(family, layout))
            return true;
    return false;
}

/* 0 if the layout cannot hold them. */
static size_t packed_bytes(const bq_layout *layout, const bq_problem *problem)
{
    if (!holds_format(layout, problem->format))
        return 0;
    if (!bq_part_count(problem))
        return BQ_ALIGNMENT;
    if (is_one_tensor(problem))
        return layout->bytes(problem);
    bq_geometry sizes = bq_problem_geometry(problem);
    for (int64_t i = 0; i < sizes.parts; i++) {
        bq_problem part = bq_problem_part(problem, i);
        size_t bytes = layout->bytes(&part);
        if (!bytes || bytes > SIZE_MAX / 2 / (size_t)(sizes.experts * sizes.parts))
            return 0;
    }
    return bq_part_offset(layout, problem, sizes.experts,
                          bq_has_intermediates(problem) ? sizes.parts - 1 : 0);
}

/* Fills in all of a weight but its storage and values. */
static bq_status describe(bq_context *context, const bq_problem *problem,
                          const bq_weight_options *theirs, bq_weight_options *options,
                          bq_weight *weight)
{
    *options = (bq_weight_options){ .size = sizeof *options };
    *weight = (bq_weight){ .context = context };
    if (theirs)
        BQ_TRY(bq_struct_read("bq_weight_options", theirs, options, sizeof *options));
    BQ_TRY(bq_problem_read(problem, &weight->problem));
    BQ_TRY(bq_require_family(&context->device, &weight->problem));
    const char *backend = context->device.caps.backend;
    weight->layout = pick_layout(context, &weight->problem, options->layout);
    if (!weight->layout || strcmp(weight->layout->backend, backend) != 0) {
        bq_fail(BQ_ERR_INPUT, "the %s back end has no layout %s", backend,
                options->layout ? options->layout : "at all");
        return BQ_ERR_INPUT;
    }
    weight->bytes = packed_bytes(weight->layout, &weight->problem);
    if (!weight->bytes)
        return bq_fail(BQ_ERR_UNSUPPORTED, "layout %s cannot hold this problem's weights",
                       weight->layout->name);
    return BQ_OK;
}

bq_status bq_weight_bytes(bq_context *context, const bq_problem *problem,
                          const bq_weight_options *options, size_t *bytes)
{
    BQ_REQUIRE(bytes);
    *bytes = 0;
    BQ_REQUIRE(context);
    bq_weight_options ours;
    bq_weight weight;
    BQ_TRY(describe(context, problem, options, &ours, &weight));
    *bytes = weight.bytes;
    return BQ_OK;
}

bq_status bq_weight_choose_layout(bq_context *context, const bq_problem *problem,
                                  const char **layout)
{
    BQ_REQUIRE(layout);
    *layout = NULL;
    BQ_REQUIRE(context);
    bq_weight_options options;
    bq_weight weight;
    BQ_TRY(describe(context, problem, NULL, &options, &weight));
    bq_site site = site_of(&weight);
    bq_plan plan;
    if (!bq_last_resort(&site, &(bq_bars){ 0 }, &plan))
        BQ_TRY(bq_plan_default(&site, 1, &plan));
    *layout = weight.layout->name;
    return BQ_OK;
}

static bq_status check_storage(const bq_weight_options *options, const bq_weight *model)
{
    size_t needed = model->bytes;
    size_t alignment = model->context->device.driver->gpu ? BQ_ALIGNMENT : HOST_STORAGE_ALIGNMENT;
    if (!bq_is_aligned(options->storage, alignment))
        return bq_fail(BQ_ERR_INPUT, "the storage is not aligned to %zu bytes", alignment);
    if (options->storage && options->storage_bytes < needed)
        return bq_fail(BQ_ERR_INPUT, "the storage has %zu bytes; the weight needs %zu",
                       options->storage_bytes, needed);
    return BQ_OK;
}

/* A weight like `model`, in `storage` or else its own, with no values yet. */
static bq_status new_weight(const bq_weight *model, void *storage, bq_weight **weight)
{
    *weight = malloc(sizeof **weight);
    if (!*weight)
        return bq_no_memory();
    **weight = *model;
    (*weight)->relied_on = 0;
    (*weight)->packed = storage;
    (*weight)->unchanging = (*weight)->owns_storage = !storage;
    if (bq_part_count(&model->problem) && !is_one_tensor(&model->problem)) {
        size_t count = (size_t)bq_part_count(&model->problem);
        (*weight)->part_scales = calloc(count, sizeof(float));
        if (!(*weight)->part_scales)
            return bq_no_memory();
        if (model->part_scales)
            memcpy((*weight)->part_scales, model->part_scales, count * sizeof(float));
    }
    return storage ? BQ_OK : bq_memory_allocate(model->context, model->bytes, &(*weight)->packed);
}

bq_status bq_weight_keep_if_made(bq_status status, bq_weight **weight)
{
    if (status != BQ_OK) {
        bq_weight_destroy(*weight);
        *weight = NULL;
    }
    return status;
}

bq_status bq_weight_begin(bq_context *context, const bq_problem *problem,
                          const bq_weight_options *options, bq_stream *stream, bq_weight **weight)
{
    BQ_TRY(bq_require_online(context));
    bq_weight_options ours;
    bq_weight model;
    BQ_TRY(describe(context, problem, options, &ours, &model));
    BQ_TRY(check_storage(&ours, &model));
    *stream = ours.stream;
    return bq_weight_keep_if_made(new_weight(&model, ours.storage, weight), weight);
}

bq_status bq_weight_create(bq_context *context, const bq_problem *problem, const bq_tensor *tensor,
                           const bq_weight_options *options, bq_weight **weight)
{
    BQ_REQUIRE(weight);
    *weight = NULL;
    BQ_REQUIRE(context);
    BQ_TRY(bq_require_online(context));
    bq_weight_options ours;
    bq_weight model;
    bq_tensor checked;
    BQ_TRY(describe(context, problem, options, &ours, &model));
    BQ_TRY(check_storage(&ours, &model));
    if (!bq_part_count(&model.problem))
        return tensor ? bq_fail(BQ_ERR_INPUT, "a gradient keeps no weights; pass a NULL tensor")
                      : bq_weight_keep_if_made(new_weight(&model, ours.storage, weight), weight);
    BQ_TRY(read_tensor(&model, tensor, &checked));
    bq_status status = new_weight(&model, ours.storage, weight);
    if (status == BQ_OK)
        status = bq_weight_update(*weight, &checked, ours.stream);
    return bq_weight_keep_if_made(status, weight);
}

bq_status bq_weight_clone(const bq_weight *weight, bq_weight **clone)
{
    BQ_REQUIRE(clone);
    *clone = NULL;
    BQ_REQUIRE(weight);
    bq_status status = new_weight(weight, NULL, clone);
    if (status == BQ_OK)
        status =
            bq_memory_copy(weight->context, (*clone)->packed, weight->packed, weight->bytes, NULL);
    return bq_weight_keep_if_made(status, clone);
}

void bq_weight_declare_unchanging(bq_weight *weight, bool unchanging)
{
    if (weight)
        weight->unchanging = unchanging;
}

const char *bq_weight_layout(const bq_weight *weight)
{
    return weight ? weight->layout->name : NULL;
}

void bq_weight_destroy(bq_weight *weight)
{
    if (!weight)
        return;
    if (weight->owns_storage)
        bq_memory_free(weight->context, weight->packed);
    free(weight->part_scales);
    free(weight);
}
