/*
 * Runs a call that has been checked, on the current stream. An operand that libbq cannot read as it
 * lies is replaced by a copy. Copies and the workspace are released on return, which is safe
 * because PyTorch's allocator hands them only to later work on the same stream.
 */
#include "bq_driver.h"
#include "torch/call.h"

/*
 * From here a call takes enough workspace for any shorter one, whose plan may need more. An engine
 * sets memory aside by what its longest call takes.
 */
enum { LARGE_TOKENS = 2048 };

static int32_t torch_dtype_of(bq_dtype dtype)
{
    return dtype == BQ_DTYPE_BF16  ? bq_torch.aoti_torch_dtype_bfloat16()
           : dtype == BQ_DTYPE_F16 ? bq_torch.aoti_torch_dtype_float16()
                                   : bq_torch.aoti_torch_dtype_float32();
}

static bq_status replace(bq_view *view, const bq_view *made, bq_status filled)
{
    bq_torch.aoti_torch_delete_tensor_object(view->tensor);
    *view = *made;
    return filled;
}

static bq_status make_contiguous(bq_view *view, int32_t dtype)
{
    if (!view->tensor || (view->contiguous && view->dtype == dtype))
        return BQ_OK;
    bq_view copy;
    BQ_TRY(bq_view_allocate(view, dtype, view->rank, view->sizes, &copy));
    return replace(
        view, &copy,
        bq_torch_status(bq_torch.aoti_torch_copy_(copy.tensor, view->tensor, 0), "copying"));
}

/* [rows, width], where the leading dimensions can be taken as one. */
typedef struct matrix {
    int64_t rows, width, row_stride, column_stride;
    bool is_even;
} matrix;

static matrix matrix_of(const bq_view *view)
{
    int64_t *strides = NULL, last = view->rank - 1;
    bq_torch.aoti_torch_get_strides(view->tensor, &strides);
    int64_t width = view->sizes[last];
    matrix found = { 1, width, width, width > 1 ? strides[last] : 1, true };
    for (int64_t i = last - 1; i >= 0; i--) {
        if (view->sizes[i] == 1)
            continue;
        if (found.rows == 1)
            found.row_stride = strides[i];
        found.is_even &= strides[i] == found.row_stride * found.rows;
        found.rows *= view->sizes[i];
    }
    return found;
}

static bq_status take_rows(bq_view *view, const void **start, int64_t *stride)
{
    if (!view->tensor)
        return BQ_OK;
    matrix found = matrix_of(view);
    bool lies_well = found.is_even && found.column_stride == 1 && found.row_stride >= found.width;
    if (!lies_well)
        BQ_TRY(make_contiguous(view, view->dtype));
    *start = view->data;
    *stride = lies_well ? found.row_stride : found.width;
    return BQ_OK;
}

static bq_status take_fused(bq_invocation *call, bq_args *args)
{
    bq_view *views = call->views;
    BQ_TRY(take_rows(&views[BQ_TORCH_RESIDUAL], &args->residual, &args->residual_stride));
    BQ_TRY(make_contiguous(&views[BQ_TORCH_X_SQUARES], views[BQ_TORCH_X_SQUARES].dtype));
    BQ_TRY(make_contiguous(&views[BQ_TORCH_GAIN], views[BQ_TORCH_OUT].dtype));
    args->x_squares = views[BQ_TORCH_X_SQUARES].data;
    args->epsilon = args->x_squares ? (float)call->values[BQ_TORCH_EPSILON].real : 0;
    args->gain = views[BQ_TORCH_GAIN].data;
    args->gain_offset = (float)call->values[BQ_TORCH_GAIN_OFFSET].real;
    args->gained = call->gained.data;
    args->y_squares = call->y_squares.data;
    return BQ_OK;
}

/* libbq takes two strides of 0 for row-major. */
static bq_status take_scales(bq_invocation *call, const bq_torch_binding *binding, bq_args *args)
{
    bq_view *scales = &call->views[BQ_TORCH_X_SCALES];
    const float *input_scale = call->views[BQ_TORCH_INPUT_SCALE].data;
    args->intermediate_tensor_scale = call->views[BQ_TORCH_INTERMEDIATE_SCALE].data;
    if (binding->static_scale)
        args->x_scales = input_scale;
    else
        args->x_tensor_scale = input_scale;
    if (!scales->tensor)
        return BQ_OK;
    matrix found = matrix_of(scales);
    if (found.is_even && found.column_stride) {
        args->x_scale_row_stride = found.row_stride;
        args->x_scale_column_stride = found.column_stride;
    } else {
        BQ_TRY(make_contiguous(scales, scales->dtype));
    }
    args->x_scales = scales->data;
    return BQ_OK;
}

static bq_status wrap(const bq_view *beside, void *data, int32_t dtype, int64_t rank,
                      const int64_t *sizes, torch_value *value)
{
    return bq_torch_status(bq_torch.aoti_torch_create_tensor_from_blob(
                               data, rank, sizes, (int64_t[]){ 1, 1 }, 0, dtype,
                               beside->device_type, beside->device_index, &value->tensor),
                           "wrapping memory");
}

/* To int32, in one kernel. An id that is out of range stays so. */
static bq_status narrow(bq_view *ids, int64_t *bounds)
{
    int32_t narrower = bq_torch.aoti_torch_dtype_int32();
    if (!ids->tensor || ids->dtype == narrower)
        return make_contiguous(ids, narrower);
    bq_view made;
    torch_value least = { 0 }, most = { 0 };
    BQ_TRY(bq_view_allocate(ids, narrower, ids->rank, ids->sizes, &made));
    bq_status status = wrap(ids, bounds, ids->dtype, 0, ids->sizes, &least);
    if (status == BQ_OK)
        status = wrap(ids, bounds + 1, ids->dtype, 0, ids->sizes, &most);
    if (status != BQ_OK)
        return replace(ids, &made, status);
    torch_value stack[] = { bq_torch_share(ids->tensor), bq_torch_some(least), bq_torch_some(most),
                            bq_torch_share(made.tensor) };
    status = bq_torch_call("aten::clamp", "Tensor_out", stack);
    if (status == BQ_OK)
        bq_torch.aoti_torch_delete_tensor_object(stack->tensor);
    return replace(ids, &made, status);
}

/* PyTorch's own lookup, of a byte of the payload for each row, asserts on the device. */
static bq_status assert_ids(const bq_invocation *call, int64_t limit)
{
    const bq_view *payload = &call->views[BQ_TORCH_PAYLOAD];
    torch_value stack[5] = { [2] = { .integer = -1 } };
    BQ_TRY(wrap(payload, payload->data, payload->dtype, 2, (int64_t[]){ limit, 1 }, stack));
    stack[1] = bq_torch_share(call->views[BQ_TORCH_IDS].tensor);
    BQ_TRY(bq_torch_call("aten::embedding", "", stack));
    bq_torch.aoti_torch_delete_tensor_object(stack->tensor);
    return BQ_OK;
}

static bq_status launch_product(bq_invocation *call, const bq_op *op, bq_args *args,
                                bq_stream stream)
{
    const bq_view *y = &call->views[BQ_TORCH_OUT];
    bq_choice choice = { .size = sizeof choice };
    args->workspace = NULL;
    args->workspace_bytes = SIZE_MAX;
    BQ_TRY(bq_op_explain(op, args, &choice));
    if (call->operator_row->op == BQ_OP_GATHER) /* for the ids that it skips */
        BQ_TRY(bq_torch_status(bq_torch.aoti_torch_zero_(y->tensor), "zeroing y"));
    if (args->tokens >= LARGE_TOKENS)
        choice.workspace_bytes = bq_op_workspace_bytes(op, args->tokens);
    if (!choice.workspace_bytes)
        return bq_op_run(op, args, stream);

    bq_view workspace;
    int64_t bytes = (int64_t)choice.workspace_bytes + BQ_ALIGNMENT;
    BQ_TRY(bq_view_allocate(y, bq_torch.aoti_torch_dtype_uint8(), 1, &bytes, &workspace));
    args->workspace = (char *)workspace.data + -(uintptr_t)workspace.data % BQ_ALIGNMENT;
    args->workspace_bytes = choice.workspace_bytes;
    bq_status status = bq_op_run(op, args, stream);
    bq_torch.aoti_torch_delete_tensor_object(workspace.tensor);
    return status;
}

static bq_status make_result(bq_invocation *call, int32_t dtype, int64_t width, bq_view *made)
{
    const int64_t *rows = NULL;
    int64_t rank = bq_invocation_rows(call, &rows), sizes[rank + 1];
    for (int64_t i = 0; i < rank; i++)
        sizes[i] = rows[i];
    sizes[rank] = width;
    return bq_view_allocate(&call->views[BQ_TORCH_PAYLOAD], dtype, rank + 1, sizes, made);
}

static bq_status take_operands(bq_invocation *call, const bq_torch_binding *binding, bq_args *args)
{
    bq_view *views = call->views;
    BQ_TRY(take_rows(&views[BQ_TORCH_X], &args->x, &args->x_stride));
    if (call->operator_row->op == BQ_OP_GATHER)
        args->x_slots = matrix_of(&views[BQ_TORCH_X]).rows;
    BQ_TRY(take_fused(call, args));
    BQ_TRY(take_scales(call, binding, args));
    BQ_TRY(narrow(&views[BQ_TORCH_IDS], binding->id_bounds));
    BQ_TRY(make_contiguous(&views[BQ_TORCH_ROUTING_WEIGHTS], torch_dtype_of(BQ_DTYPE_F32)));
    BQ_TRY(make_contiguous(&views[BQ_TORCH_BIAS], views[BQ_TORCH_OUT].dtype));
    BQ_TRY(make_contiguous(&views[BQ_TORCH_DOWN_BIAS], views[BQ_TORCH_OUT].dtype));
    args->ids = views[BQ_TORCH_IDS].data;
    args->routing_weights = views[BQ_TORCH_ROUTING_WEIGHTS].data;
    args->down_bias = views[BQ_TORCH_DOWN_BIAS].data;
    args->swiglu_alpha = (float)call->values[BQ_TORCH_ALPHA].real;
    args->swiglu_limit = (float)call->values[BQ_TORCH_LIMIT].real;
    return BQ_OK;
}

bq_status bq_invocation_launch(bq_invocation *call, const bq_torch_binding *binding)
{
    const bq_view *y = &call->views[BQ_TORCH_OUT], *bias = &call->views[BQ_TORCH_BIAS];
    const bq_torch_product *products = binding->products, *end = products + binding->product_count;
    bq_args args = { .size = sizeof args };
    for (const bq_torch_product *each = products; each < end; each++)
        args.y_stride += each->columns;
    if (!y->tensor)
        BQ_TRY(make_result(call, torch_dtype_of(binding->dtype), args.y_stride,
                           &call->views[BQ_TORCH_OUT]));
    if (call->given[BQ_TORCH_GAIN]) {
        BQ_TRY(make_result(call, y->dtype, args.y_stride, &call->gained));
        BQ_TRY(make_result(call, torch_dtype_of(BQ_DTYPE_F32), bq_square_count(args.y_stride),
                           &call->y_squares));
    }
    if (!y->count)
        return BQ_OK;
    args.tokens = y->count / y->sizes[y->rank - 1];
    BQ_TRY(take_operands(call, binding, &args));

    bq_stream stream = NULL;
    if (!bq_invocation_is_on_cpu(call)) {
        BQ_TRY(
            bq_torch_status(bq_torch.aoti_torch_get_current_cuda_stream(y->device_index, &stream),
                            "finding the stream"));
        if (binding->id_limit)
            BQ_TRY(assert_ids(call, binding->id_limit));
    }
    const char *residual = args.residual;
    size_t offset = 0;
    for (const bq_torch_product *each = products; each < end; each++) {
        args.y = (char *)y->data + offset;
        args.bias = bias->tensor ? (char *)bias->data + offset : NULL;
        args.residual = residual ? residual + offset : NULL;
        BQ_TRY(launch_product(call, each->op, &args, stream));
        offset += (size_t)each->columns * bq_dtype_bytes(binding->dtype);
    }
    return BQ_OK;
}
