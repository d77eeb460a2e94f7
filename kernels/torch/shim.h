/*
 * The part of PyTorch's stable ABI that the operators use, as of 2.11: torch/csrc/stable/c/shim.h
 * and torch/csrc/inductor/aoti_torch/c/shim.h. Later releases keep it, so one build serves them
 * all. The functions are found in the libtorch that Python has loaded.
 */
#ifndef BQ_TORCH_SHIM_H
#define BQ_TORCH_SHIM_H

#include "base/library.h"

#define BQ_TORCH_VERSION ((uint64_t)2 << 56 | (uint64_t)11 << 48)

typedef int32_t torch_error; /* 0 for none. PyTorch logs the cause. */
typedef struct torch_tensor torch_tensor;
typedef struct torch_library torch_library;

/* An argument or a result. Whoever is given one owns its tensor, and its cell. */
typedef union torch_value {
    int64_t integer;
    double real;
    bool flag;
    int32_t dtype;
    torch_tensor *tensor;
    union torch_value *cell; /* of an optional one: from C++'s operator new, or NULL for None */
} torch_value;

typedef void torch_kernel(torch_value *stack, uint64_t arguments, uint64_t results);

int32_t aoti_torch_device_type_cpu(void);
int32_t aoti_torch_dtype_bfloat16(void);
int32_t aoti_torch_dtype_float16(void);
int32_t aoti_torch_dtype_float32(void);
int32_t aoti_torch_dtype_int32(void);
int32_t aoti_torch_dtype_uint8(void);

torch_error aoti_torch_get_data_ptr(torch_tensor *tensor, void **data);
torch_error aoti_torch_get_dim(torch_tensor *tensor, int64_t *dim);
torch_error aoti_torch_get_numel(torch_tensor *tensor, int64_t *numel);
torch_error aoti_torch_get_sizes(torch_tensor *tensor, int64_t **sizes);
torch_error aoti_torch_get_strides(torch_tensor *tensor, int64_t **strides);
torch_error aoti_torch_get_storage_size(torch_tensor *tensor, int64_t *bytes);
torch_error aoti_torch_get_storage_offset(torch_tensor *tensor, int64_t *offset);
torch_error aoti_torch_get_dtype(torch_tensor *tensor, int32_t *dtype);
torch_error aoti_torch_get_device_type(torch_tensor *tensor, int32_t *device_type);
torch_error aoti_torch_get_device_index(torch_tensor *tensor, int32_t *device_index);
torch_error aoti_torch_is_contiguous(torch_tensor *tensor, bool *is_contiguous);

torch_error aoti_torch_new_tensor_handle(torch_tensor *tensor, torch_tensor **same);
torch_error aoti_torch_delete_tensor_object(torch_tensor *tensor);
torch_error aoti_torch_empty_strided(int64_t ndim, const int64_t *sizes, const int64_t *strides,
                                     int32_t dtype, int32_t device_type, int32_t device_index,
                                     torch_tensor **made);
torch_error aoti_torch_create_tensor_from_blob(void *data, int64_t ndim, const int64_t *sizes,
                                               const int64_t *strides, int64_t storage_offset,
                                               int32_t dtype, int32_t device_type,
                                               int32_t device_index, torch_tensor **made);
torch_error aoti_torch_copy_(torch_tensor *to, torch_tensor *from, int32_t non_blocking);
torch_error aoti_torch_zero_(torch_tensor *tensor);

torch_error aoti_torch_library_init_impl(const char *space, const char *key, const char *file,
                                         uint32_t line, torch_library **library);
torch_error torch_library_impl(torch_library *library, const char *name, torch_kernel *kernel,
                               uint64_t version);
torch_error torch_call_dispatcher(const char *name, const char *overload, torch_value *stack,
                                  uint64_t version);
/* Throws a C++ exception, which reaches Python as a RuntimeError. */
void aoti_torch_check(bool holds, const char *function, const char *file, uint32_t line,
                      const char *message);

/* Only in builds for CUDA and ROCm, which uses the same name. */
torch_error aoti_torch_get_current_cuda_stream(int32_t device_index, void **stream);

#define BQ_TORCH_FUNCTIONS(X)                                                                      \
    X(aoti_torch_device_type_cpu)                                                                  \
    X(aoti_torch_dtype_bfloat16)                                                                   \
    X(aoti_torch_dtype_float16)                                                                    \
    X(aoti_torch_dtype_float32)                                                                    \
    X(aoti_torch_dtype_int32)                                                                      \
    X(aoti_torch_dtype_uint8)                                                                      \
    X(aoti_torch_get_data_ptr)                                                                     \
    X(aoti_torch_get_dim)                                                                          \
    X(aoti_torch_get_numel)                                                                        \
    X(aoti_torch_get_sizes)                                                                        \
    X(aoti_torch_get_strides)                                                                      \
    X(aoti_torch_get_storage_size)                                                                 \
    X(aoti_torch_get_storage_offset)                                                               \
    X(aoti_torch_get_dtype)                                                                        \
    X(aoti_torch_get_device_type)                                                                  \
    X(aoti_torch_get_device_index)                                                                 \
    X(aoti_torch_is_contiguous)                                                                    \
    X(aoti_torch_new_tensor_handle)                                                                \
    X(aoti_torch_delete_tensor_object)                                                             \
    X(aoti_torch_empty_strided)                                                                    \
    X(aoti_torch_create_tensor_from_blob)                                                          \
    X(aoti_torch_copy_)                                                                            \
    X(aoti_torch_zero_)                                                                            \
    X(aoti_torch_library_init_impl)                                                                \
    X(torch_library_impl)                                                                          \
    X(torch_call_dispatcher)                                                                       \
    X(aoti_torch_check)

typedef struct bq_torch_shim {
    BQ_TORCH_FUNCTIONS(BQ_FUNCTION_MEMBER)
    void *(*operator_new)(size_t bytes);
    void (*operator_delete)(void *memory);
    BQ_FUNCTION_MEMBER(aoti_torch_get_current_cuda_stream)
} bq_torch_shim;

extern bq_torch_shim bq_torch;

bq_status bq_torch_open(bool gpu);

/* What a call reads of a tensor. All is zero for an absent one. */
typedef struct bq_view {
    torch_tensor *tensor;
    void *data;
    int64_t *sizes, rank, count;
    int32_t dtype, device_type, device_index;
    bool contiguous;
} bq_view;

bq_status bq_torch_status(torch_error error, const char *doing);
bq_status bq_view_read(torch_tensor *tensor, bq_view *view);
/* A new contiguous tensor on the device of `beside`. The caller deletes it. */
bq_status bq_view_allocate(const bq_view *beside, int32_t dtype, int64_t rank, const int64_t *sizes,
                           bq_view *made);

/* Values for the stack of bq_torch_call, which takes them over. */
torch_value bq_torch_share(torch_tensor *tensor);
torch_value bq_torch_some(torch_value value);
bq_status bq_torch_call(const char *name, const char *overload, torch_value *stack);

#endif
