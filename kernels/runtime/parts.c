/*
 * Weights that are several tensors. Each part is packed as a plain weight in its own stretch of the
 * storage, so layouts know nothing of experts, and a kernel for experts can share a dense main
 * loop.
 */
#include "runtime/runtime.h"

/* A plain weight that borrows one part's storage. */
static bq_weight view_of(const bq_weight *weight, size_t index)
{
    int64_t parts = bq_problem_geometry(&weight->problem).parts;
    int64_t expert = (int64_t)index / parts, part = (int64_t)index % parts;
    return (bq_weight){
        .context = weight->context,
        .problem = bq_problem_part(&weight->problem, part),
        .layout = weight->layout,
        .packed =
            (char *)weight->packed + bq_part_offset(weight->layout, &weight->problem, expert, part),
        .relied_on = weight->relied_on,
        .tensor_scale = weight->part_scales ? weight->part_scales[index] : weight->tensor_scale,
    };
}

static bq_status name_part(bq_status status, const bq_weight *weight, size_t index)
{
    size_t parts = (size_t)bq_problem_geometry(&weight->problem).parts;
    if (!weight->part_scales)
        return status;
    return bq_wrap(status, "expert %zu, part %zu", index / parts, index % parts);
}

/* A type that is too narrow for one part is too narrow for the weight. */
static bq_status pack_all(bq_weight *weight, const bq_tensor *const *parts, size_t count,
                          bq_stream stream)
{
    float *scales = weight->part_scales ? weight->part_scales : &weight->tensor_scale;
    unsigned too_narrow = 0, too_narrow_across = 0;
    for (size_t i = 0; i < count; i++) {
        bq_weight view = view_of(weight, i);
        BQ_TRY(name_part(bq_weight_update(&view, parts[i], stream), weight, i));
        scales[i] = view.tensor_scale;
        too_narrow |= view.too_narrow;
        too_narrow_across |= view.too_narrow_across;
    }
    weight->too_narrow = too_narrow;
    weight->too_narrow_across = too_narrow_across;
    return BQ_OK;
}

bq_status bq_weight_create_parts(bq_context *context, const bq_problem *problem,
                                 const bq_tensor *const *parts, size_t count,
                                 const bq_weight_options *options, bq_weight **weight)
{
    BQ_REQUIRE(weight);
    *weight = NULL;
    BQ_REQUIRE(context);
    BQ_TRY(bq_problem_check(problem));
    BQ_TRY(bq_check_part_count(problem, parts, count));
    bq_stream stream = NULL;
    BQ_TRY(bq_weight_begin(context, problem, options, &stream, weight));
    return bq_weight_keep_if_made(pack_all(*weight, parts, count, stream), weight);
}

bq_status bq_weight_check_parts(const bq_weight *weight, const bq_tensor *const *parts,
                                size_t count, bq_stream stream)
{
    BQ_REQUIRE(weight);
    BQ_TRY(bq_check_part_count(&weight->problem, parts, count));
    for (size_t i = 0; i < count; i++) {
        bq_weight view = view_of(weight, i);
        BQ_TRY(name_part(bq_weight_vet(&view, parts[i], stream), weight, i));
    }
    return BQ_OK;
}

bq_status bq_weight_update_parts(bq_weight *weight, const bq_tensor *const *parts, size_t count,
                                 bq_stream stream)
{
    BQ_TRY(bq_weight_check_parts(weight, parts, count, stream));
    return pack_all(weight, parts, count, stream);
}

bq_status bq_weight_read_parts(const bq_weight *weight, bq_tensor *const *parts, size_t count,
                               bq_stream stream)
{
    BQ_REQUIRE(weight);
    BQ_TRY(bq_check_part_count(&weight->problem, parts, count));
    for (size_t i = 0; i < count; i++) {
        bq_weight view = view_of(weight, i);
        BQ_TRY(name_part(bq_weight_read(&view, parts[i], stream), weight, i));
    }
    return BQ_OK;
}
