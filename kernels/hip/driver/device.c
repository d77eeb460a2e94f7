/* Opening a GPU. libbq leaves each thread's current device as it found it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hip/driver/driver.h"

enum { STAYED = -1 };

bq_status bq_hip_count(int *devices)
{
    const bq_hip_installation *rocm;
    *devices = 0;
    BQ_TRY(bq_hip_rocm(&rocm));
    hipError_t result = bq_hip.hipInit(0);
    if (!result)
        result = bq_hip.hipGetDeviceCount(devices);
    if (bq_hip_status(result, "starting it") != BQ_OK)
        return bq_wrap(BQ_ERR_NO_DEVICE, "HIP sees no GPU");
    return *devices ? BQ_OK : bq_fail(BQ_ERR_NO_DEVICE, "HIP sees no GPU");
}

static bq_status read_caps(int index, bq_caps *caps)
{
    const bq_hip_installation *rocm;
    bq_hip_properties card;
    BQ_TRY(bq_hip_rocm(&rocm));
    BQ_TRY(bq_hip_status(bq_hip.hipGetDevicePropertiesR0600(&card, index), "describing the GPU"));
    *caps =
        BQ_INIT(bq_caps, .backend = "hip", .units = card.multiProcessorCount,
                .shared_bytes = (int64_t)card.sharedMemPerBlock, .cache_bytes = card.l2CacheSize,
                .memory_bytes = (int64_t)card.totalGlobalMem, .clock_mhz = card.clockRate / 1e3);
    /* Features follow the target, as in gfx942:sramecc+:xnack-. Code for the bare name suits all.
     */
    snprintf(caps->target, sizeof caps->target, "%.*s", (int)strcspn(card.gcnArchName, ":"),
             card.gcnArchName);
    /* Results are kept by name, and several generations call themselves AMD Radeon Graphics. */
    snprintf(caps->name, sizeof caps->name, "%.72s (%.16s)", card.name[0] ? card.name : "AMD GPU",
             caps->target);
    snprintf(caps->driver, sizeof caps->driver, "HIP %d.%d.%d", rocm->major, rocm->minor,
             rocm->patch);
    snprintf(caps->compiler, sizeof caps->compiler, "%s", bq_hip_compiler_name());
    bq_hip.hipDeviceGetPCIBusId(caps->bus, sizeof caps->bus, index);
    if (!bq_hip_complete_caps(caps, card.memoryClockRate / 1e3 * card.memoryBusWidth / 8))
        return bq_fail(
            BQ_ERR_NO_DEVICE,
            "%s is not among the targets of CDNA 2 to 4 and RDNA 3 to 4 that libbq knows",
            caps->name);
    return BQ_OK;
}

bq_status bq_hip_open(int index, bq_device *device)
{
    int devices;
    BQ_TRY(bq_hip_count(&devices));
    if (index >= devices)
        return bq_fail(BQ_ERR_NO_DEVICE, "there is no hip:%d among %d GPUs", index, devices);
    BQ_TRY(read_caps(index, &device->caps));
    BQ_TRY(bq_hip_check_compiler(device->caps.target));
    bq_hip_card *card = malloc(sizeof *card);
    if (!card)
        return bq_no_memory();
    *card = (bq_hip_card){ .common.lock = PTHREAD_MUTEX_INITIALIZER, .index = index };
    device->state = card;
    return BQ_OK;
}

void bq_hip_close(bq_device *device)
{
    bq_gpu_state *state = device->state;
    int entered = bq_hip_enter(device);
    if (state->blas)
        state->close_blas(state->blas);
    if (state->tally)
        bq_hip.hipFree(state->tally);
    bq_hip_leave(entered);
    free(state);
}

int bq_hip_enter(const bq_device *device)
{
    const bq_hip_card *card = device->state;
    int current = STAYED;
    bq_hip.hipGetDevice(&current);
    if (current == card->index)
        return STAYED;
    bq_hip.hipSetDevice(card->index);
    return current;
}

void bq_hip_leave(int entered)
{
    if (entered != STAYED)
        bq_hip.hipSetDevice(entered);
}
