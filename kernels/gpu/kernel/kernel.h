/* Making and launching a kernel in CUDA C++, on any GPU. */
#ifndef BQ_GPU_KERNEL_H
#define BQ_GPU_KERNEL_H

#include <pthread.h>

#include "base/base.h"
#include "bq_family.h"

enum { BQ_GPU_MOST_GRID_HEIGHT = 65535 }; /* blocks along y */

/* How a device's state begins. */
typedef struct bq_gpu_state {
    pthread_mutex_t lock;
    void *tally; /* device memory for comparisons, under the lock */
    void *blas;  /* the vendor's handle, made under the lock when first needed */
    void (*close_blas)(void *blas);
} bq_gpu_state;

const char *bq_gpu_type_name(bq_dtype dtype); /* in device code */

/* A kernel's text, for free(): the format and activation type, `definitions`, then an embedded
 * file. */
char *bq_gpu_source(bq_format format, bq_dtype activation, const char *file,
                    const char *definitions);
bq_status bq_gpu_kernel(const bq_device *device, bq_format format, bq_dtype activation,
                        const char *file, const char *entry, void **kernel);

/* Loads a source's kernel, and frees its text. */
bq_status bq_gpu_load(const bq_device *device, bq_source_text source, void **kernel);

static inline bq_status bq_gpu_launch(const bq_device *device, void *kernel,
                                      const bq_launch *launch, bq_stream stream)
{
    return device->driver->kernel_launch(device, kernel, launch, stream);
}

/* reference.c */
bq_status bq_gpu_reference(const bq_device *device, const bq_operands *operands, bq_answer *answers,
                           bq_stream stream);
bq_status bq_gpu_compare(const bq_device *device, const bq_judging *judging, bq_tally *tally,
                         bq_stream stream);

#endif
