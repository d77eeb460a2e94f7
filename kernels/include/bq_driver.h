/*
 * A back end: how to reach one kind of device. Families and tuners use it; programs that only run
 * operations need not.
 *
 * Every hook may be called from any thread. A failing hook returns through bq_fail.
 */
#ifndef BQ_DRIVER_H
#define BQ_DRIVER_H

#include "bq.h"
#include "bq_activations.h"
#include "bq_format.h"

/* Sets this thread's message and returns `status`. bq_wrap puts "context: " before the message. */
BQ_API bq_status bq_fail(bq_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
BQ_API bq_status bq_wrap(bq_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Returns from the caller if the call fails. */
#define BQ_TRY(call)                                                                               \
    do {                                                                                           \
        bq_status tried = (call);                                                                  \
        if (tried != BQ_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

/* What a device is. It holds no pointer, so it can be sent to another process. */
typedef struct bq_caps {
    size_t size;
    char backend[16];     /* "cuda" */
    char name[96];        /* "NVIDIA H100 80GB HBM3" */
    char target[24];      /* "sm_90", "avx2" */
    char driver[32];      /* its version */
    char compiler[48];    /* of kernels */
    char bus[24];         /* PCI address, or empty */
    int arch;             /* 90 for sm_90; otherwise the back end's own levels */
    int units;            /* multiprocessors, or usable processors */
    int64_t shared_bytes; /* the most that one block can have */
    int64_t cache_bytes;  /* of the last level */
    int64_t memory_bytes;
    double clock_mhz;
    double bytes_per_us, flops_per_us; /* the roofline: memory, and 16-bit matrix arithmetic */
    bool host_memory;                  /* device pointers are host pointers */
    bool dependent_launch;
    bool untried; /* its target has never run our kernels, so binding checks plans */
    /* A bit for each bq_format whose only native kernel is in a library that cannot run it. */
    uint64_t lacking_formats;
    uint64_t reserved[7];
} bq_caps;

typedef struct bq_driver bq_driver;

typedef struct bq_device {
    const bq_driver *driver;
    void *state;  /* the driver's own */
    bool offline; /* described by its caps alone: it can compile, and nothing else */
    bq_caps caps;
} bq_device;

/* One kernel's source. It may include the files that its back end embeds. */
typedef struct bq_source_text {
    const char *entry;
    char *text; /* from malloc; the runtime frees it */
} bq_source_text;

typedef struct bq_binary {
    void *bytes; /* from malloc */
    size_t count;
} bq_binary;

typedef struct bq_launch {
    unsigned blocks[3], threads;
    unsigned cluster; /* blocks along x; 0 or 1 for none */
    size_t shared_bytes;
    bool dependent; /* the kernel itself waits for the one before it */
    void **arguments;
    uint64_t reserved[4];
} bq_launch;

/* A reading of the device's condition. What cannot be read is 0. */
typedef struct bq_vitals {
    double clock_mhz, memory_clock_mhz, celsius, watts;
    bool throttled;    /* by heat or a hardware brake */
    bool power_capped; /* which large products reach as a matter of course */
    int other_processes;
    uint64_t reserved[4];
} bq_vitals;

struct bq_driver {
    const char *name;
    bool gpu;

    /* Fails with BQ_ERR_NO_DEVICE, and the reason, where there is none. */
    bq_status (*count)(int *devices);
    bq_status (*open)(int index, bq_device *device); /* sets state and caps */
    void (*close)(bq_device *device);
    /* Optional. Typical caps of a target; BQ_ERR_INPUT if it is not one of this back end's. */
    bq_status (*describe)(const char *target, bq_caps *caps);
    bq_status (*pin)(const bq_device *device, const int *processors, size_t count); /* optional */
    bq_status (*sense)(const bq_device *device, bq_vitals *vitals);                 /* optional */

    /* Memory is aligned to 256. Copies and fills are in order on the stream, and do not wait. */
    bq_status (*allocate)(const bq_device *device, size_t bytes, void **memory);
    void (*release)(const bq_device *device, void *memory);
    bq_status (*copy)(const bq_device *device, void *to, const void *from, size_t bytes,
                      bq_stream stream);
    bq_status (*fill)(const bq_device *device, void *to, uint8_t byte, size_t bytes,
                      bq_stream stream);

    bq_status (*stream_create)(const bq_device *device, bq_stream *stream);
    void (*stream_destroy)(const bq_device *device, bq_stream stream);
    bq_status (*synchronize)(const bq_device *device, bq_stream stream);

    bq_status (*event_create)(const bq_device *device, void **event);
    void (*event_destroy)(const bq_device *device, void *event);
    bq_status (*event_record)(const bq_device *device, void *event, bq_stream stream);
    /* Waits for `end`. */
    bq_status (*event_elapsed)(const bq_device *device, void *start, void *end, double *time_us);

    /* Optional, as a group. A capture that was begun must be ended, even after a failure. */
    bq_status (*capture_begin)(const bq_device *device, bq_stream stream);
    bq_status (*capture_end)(const bq_device *device, bq_stream stream, void **graph);
    bq_status (*graph_launch)(const bq_device *device, void *graph, bq_stream stream);
    void (*graph_destroy)(const bq_device *device, void *graph);

    /*
     * Optional, as a group: kernels compiled at run time. `toolchain` names all that decides a
     * binary besides its text and caps.target: the compiler, its options and the embedded files.
     */
    const char *(*toolchain)(void);
    bq_status (*compile)(const bq_caps *caps, const bq_source_text *source, bq_binary *binary);
    bq_status (*kernel_load)(const bq_device *device, const bq_binary *binary, const char *entry,
                             void **kernel);
    void (*kernel_unload)(const bq_device *device, void *kernel);
    bq_status (*kernel_launch)(const bq_device *device, void *kernel, const bq_launch *launch,
                               bq_stream stream);

    /*
     * Optional, as a pair: bq_reference_matmul over all rows, and bq_reference_judge, on device
     * memory. `tally` is on the host, so `compare` waits for the stream. Checksums from the host
     * and from a device are not comparable.
     */
    bq_status (*reference)(const bq_device *device, const bq_operands *operands, bq_answer *answers,
                           bq_stream stream);
    bq_status (*compare)(const bq_device *device, const bq_judging *judging, bq_tally *tally,
                         bq_stream stream);

    /* Optional. bq_activations_quantize on device memory, for rows of a multiple of 32 columns. */
    bq_status (*quantize)(const bq_device *device, const bq_activations *rows, void *codes,
                          void *scales, bq_stream stream);

    uint64_t reserved[16];
};

BQ_API const bq_device *bq_context_device(const bq_context *context);

/*
 * The loaded kernel for a source: from the context's memory, the disk cache, or the compiler. It
 * lives as long as the context. On an offline device this only fills the cache, and gives NULL.
 */
BQ_API bq_status bq_device_kernel(const bq_device *device, const char *entry, const char *text,
                                  void **kernel);

#endif
