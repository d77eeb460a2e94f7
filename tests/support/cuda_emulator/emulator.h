/*
 * An emulated GPU, for testing the real kernels and host code where there is no card. Mocks of
 * the driver, NVRTC and cuBLASLt run kernels that the host's C++ compiler has built. The headers in
 * device/ stand in for those that hold PTX. Blackwell's kernels go to the real NVRTC instead, and
 * their PTX is interpreted. It says nothing about speed or the memory model.
 */
#ifndef BQ_TESTS_CUDA_EMULATOR_H
#define BQ_TESTS_CUDA_EMULATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "../ptx_interpreter/tensor_map.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { EMULATOR_MOST_ARGUMENTS = 8, EMULATOR_RANK_SHIFT = 24 };

/* A number from the environment, which says what the mocks pretend to be. */
static inline int emulator_setting(const char *name, int usual)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : usual;
}

/* So few that small products take several waves. */
enum { EMULATOR_MULTIPROCESSORS = 6 };

/* The most that a block may have. */
static inline int emulator_shared_bytes(void)
{
    int arch = emulator_setting("EMULATED_ARCH", 0);
    return (arch >= 120 || arch == 86 || arch == 89 ? 99 : arch >= 90 ? 227 : 163) << 10;
}

/* What a compiled module exports as `emulated_kernel`. */
typedef struct emulator_kernel {
    void (*run)(void **arguments);
    size_t argument_bytes[EMULATOR_MOST_ARGUMENTS]; /* 0 past the last */
} emulator_kernel;

typedef struct emulator_index {
    unsigned x, y;
} emulator_index;

typedef struct emulator_grid {
    emulator_index blocks;
    unsigned threads, cluster, shared_bytes;
} emulator_grid;

typedef struct emulator_thread {
    emulator_index thread, block, blocks;
    uint32_t shared_address; /* of its block's memory: the block's rank, shifted */
    unsigned char *shared;
} emulator_thread;

/* threads.c. Clusters run one after another, and their threads take turns. */
extern emulator_thread *emulator_self;
void emulator_run(const emulator_kernel *kernel, const emulator_grid *grid, void **arguments);
void emulator_require(bool holds, const char *rule);
void emulator_yield(void);
void emulator_sync_block(int barrier, unsigned threads); /* 0 threads: all */
void emulator_arrive(int barrier, unsigned threads);     /* at such a barrier, with no wait */
void emulator_sync_cluster(void);
/* The last lane to come calls `act` with what each lane brought. */
void emulator_with_warp(void *mine, void (*act)(void **lanes));
/* Of any block in the cluster that is still running. */
unsigned char *emulator_shared(uint32_t address, size_t bytes);

/* tensor.c: the tensor cores' instructions, for a warp. */
void emulator_load_matrices(uint32_t b[4], uint32_t row);
void emulator_mma(bool f16, float *sums, const uint32_t a[4], uint32_t b0, uint32_t b1);
void emulator_wgmma(bool f16, int tokens, float *sums, const uint32_t a[4], uint64_t descriptor);
/* For one thread: 64 rows of E4M3 codes times `columns` others, over 32 of each row. `held` is
 * NULL, or the thread's two rows in place of `a`. */
void emulator_wgmma_fp8(int columns, float *sums, uint64_t a, const unsigned char *held,
                        uint64_t b);

/* copies.c: mbarrier and the copy engine. */
typedef ptx_tensor_map emulator_map;

void emulator_barrier_init(uint32_t barrier, int count);
void emulator_barrier_add(uint32_t barrier, int arrivals, int expected_bytes);
void emulator_barrier_wait(uint32_t barrier, uint32_t parity);
void emulator_copy(uint32_t to, const void *from, int bytes, uint32_t barrier);
void emulator_copy_box(uint32_t to, const emulator_map *map, const int at[3], uint32_t barrier);
void emulator_store_box(const emulator_map *map, const int at[3], uint32_t from);

/* The 128-byte swizzle of an address in shared memory. */
static inline uint32_t emulator_swizzle(uint32_t address)
{
    return address ^ (address >> 3 & 0x70);
}

#ifdef __cplusplus
}
#endif

#endif
