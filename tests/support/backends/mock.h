/*
 * A back end that computes nothing and records everything, for watching the runtime decide.
 *
 *     family         microseconds                   declines                        workspace
 *     mock_tiled     (10 + tile / 8) per tile;      x not aligned to `tile` bytes,  256 per token
 *                    split 4 halves a lone tile     too narrow, or a strided y      if split
 *     mock_vendor    100 + tokens / 16              a strided y                     4096
 *     mock_plain     50 per token                   nothing: the last resort
 *     mock_resident  next to none
 *     mock_many      2000 plans, each its own kernel and best at its own token count
 *
 * mock_many reads mock_opaque.1, which cannot be read back. The rest read mock_plain.1.
 */
#ifndef TESTS_RUNTIME_MOCK_H
#define TESTS_RUNTIME_MOCK_H

#include <stdatomic.h>

#include "bq_plans.h"

enum { MOCK_WIDE_SCALE = 0x7e }; /* as a tensor's first scale byte, makes f16 too narrow */

typedef struct mock_state {
    atomic_int allocations, kernels, instances; /* that are live */
    atomic_int compiles, kernel_loads, estimates;
    atomic_int failing_allocation; /* counts down; the allocation that finds it at 1 fails */
    atomic_int compiling, most_compiling;
    int compile_company;       /* a compile waits until this many have run at once */
    const char *broken_source; /* a source that holds this does not compile */
    const char *toolchain;
    bool no_library, vendor_refuses;
    bool stages; /* mock_tiled copies a misaligned x, to 128 bytes a token */
} mock_state;

typedef struct mock_launch {
    bq_instance instance;
    bq_call call;
    bq_stream stream;
    int count;
} mock_launch;

extern mock_state mock;
extern _Thread_local mock_launch mock_launched; /* this thread's latest */

extern const bq_plugin mock_plugin;
extern const bq_driver mock_driver;
extern const bq_layout mock_layout, mock_opaque_layout;
extern const bq_family mock_tiled, mock_vendor, mock_plain, mock_resident, mock_many;

#endif
