#include "torch/shim.h"

#include "bq_driver.h"

bq_torch_shim bq_torch;

/* libtorch.so is all but empty. The functions are in the libraries that it depends on. */
bq_status bq_torch_open(bool gpu)
{
    const char *const names[] = { BQ_TORCH_FUNCTIONS(BQ_FUNCTION_NAME) "_Znwm", "_ZdlPv",
                                  gpu ? "aoti_torch_get_current_cuda_stream" : NULL, NULL };
    char reason[BQ_REASON_BYTES];
    if (!bq_open_library("", "libtorch.so", names, &bq_torch, reason))
        return bq_fail(BQ_ERR_UNSUPPORTED, "%s", reason);
    return BQ_OK;
}

bq_status bq_torch_status(torch_error error, const char *doing)
{
    return error ? bq_fail(BQ_ERR_DEVICE, "PyTorch failed at %s, and has logged why", doing)
                 : BQ_OK;
}

bq_status bq_view_read(torch_tensor *tensor, bq_view *view)
{
    view->tensor = tensor;
    return bq_torch_status(bq_torch.aoti_torch_get_data_ptr(tensor, &view->data) ||
                               bq_torch.aoti_torch_get_sizes(tensor, &view->sizes) ||
                               bq_torch.aoti_torch_get_dim(tensor, &view->rank) ||
                               bq_torch.aoti_torch_get_numel(tensor, &view->count) ||
                               bq_torch.aoti_torch_get_dtype(tensor, &view->dtype) ||
                               bq_torch.aoti_torch_get_device_type(tensor, &view->device_type) ||
                               bq_torch.aoti_torch_get_device_index(tensor, &view->device_index) ||
                               bq_torch.aoti_torch_is_contiguous(tensor, &view->contiguous),
                           "describing a tensor");
}

/* Libraries that retry with a smaller batch look for PyTorch's own words. */
bq_status bq_view_allocate(const bq_view *beside, int32_t dtype, int64_t rank, const int64_t *sizes,
                           bq_view *made)
{
    int64_t strides[rank + 1];
    uint64_t count = 1;
    for (int64_t i = rank - 1; i >= 0; i--) {
        strides[i] = (int64_t)count;
        count *= (uint64_t)bq_max(sizes[i], 1);
    }
    torch_tensor *tensor = NULL;
    *made = (bq_view){ 0 };
    if (bq_torch.aoti_torch_empty_strided(rank, sizes, strides, dtype, beside->device_type,
                                          beside->device_index, &tensor))
        return bq_fail(
            BQ_ERR_MEMORY, "%s out of memory. Tried to allocate %" PRIu64 " elements",
            beside->device_type == bq_torch.aoti_torch_device_type_cpu() ? "CPU" : "CUDA", count);
    return bq_view_read(tensor, made);
}

torch_value bq_torch_share(torch_tensor *tensor)
{
    torch_value value = { 0 };
    bq_torch.aoti_torch_new_tensor_handle(tensor, &value.tensor);
    return value;
}

torch_value bq_torch_some(torch_value value)
{
    torch_value *cell = bq_torch.operator_new(sizeof value);
    *cell = value;
    return (torch_value){ .cell = cell };
}

bq_status bq_torch_call(const char *name, const char *overload, torch_value *stack)
{
    return bq_torch_status(bq_torch.torch_call_dispatcher(name, overload, stack, BQ_TORCH_VERSION),
                           name);
}
