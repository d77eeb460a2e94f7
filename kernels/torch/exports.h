/* What libbq_torch gives the Python package of the same release. */
#ifndef BQ_TORCH_EXPORTS_H
#define BQ_TORCH_EXPORTS_H

#include "bq.h"

/* Gives the operators their kernels, once PyTorch is loaded. Python defines their schemas. */
BQ_API bq_status bq_torch_register(bool gpu);

typedef struct bq_torch_product {
    const bq_op *op;
    int64_t columns; /* of y */
} bq_torch_product;

/* How to run a call, and every later one with the same signature. */
typedef struct bq_torch_binding {
    const bq_weight *owner;
    const bq_torch_product *products; /* side by side in y */
    size_t product_count;
    bq_dtype dtype;
    bool static_scale; /* input_scale is x_scales, and not x_tensor_scale */
    bool provisional;  /* the payload could not be checked, so this serves one call */
    int64_t id_limit;  /* an id from here up, or below 0, is an error; 0 if none is */
    void *id_bounds;   /* on the device: -1 and INT32_MAX, as int64_t */
} bq_torch_binding;

/* A binder, such as bqtune::_bind_linear, answers the call on its thread with one of these. */
BQ_API bq_status bq_torch_accept(const bq_torch_binding *binding);
BQ_API void bq_torch_refuse(const char *message);

/* Drops an owner's bindings at this address, or with NULL anyone's. Waits for the calls on them. */
BQ_API void bq_torch_forget(const void *payload, const bq_weight *owner);

/* The bq_status of the latest call that failed on this thread. bq_last_error has its message. */
BQ_API int bq_torch_failure(void);

#endif
