/*
 * What each architecture can do, and a typical card of each. The rates are the data sheets', and
 * none is measured. HIP reports neither the Infinity Cache nor how often memory transfers in a
 * clock, so a real card takes those from its target's. An APU takes its whole bandwidth from there.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hip/driver/driver.h"

static const bq_hip_generation cdna2 = { 64, 64, 1024, 256, 512, .flushes_f16 = true },
                               cdna3 = { 64, 64, 2048, 256, 512, .flushes_f16 = false },
                               cdna4 = { 64, 64, 4096, 256, 512, .flushes_f16 = false },
                               rdna3 = { 32, 128, 1024, 256, 1536, .repeats_operands = true },
                               small_rdna3 = { 32, 128, 1024, 256, 1024, .repeats_operands = true },
                               rdna4 = { 32, 128, 2048, 256, 1536, .repeats_operands = false };

static const struct target {
    const char *name, *card;
    const bq_hip_generation *generation;
    int units, shared_kb, cache_mb, memory_gb, clock_mhz, memory_gb_per_s;
    int transfers; /* in a clock of the memory controller; 0 for an APU */
} targets[] = {
    { "gfx90a", "AMD Instinct MI210", &cdna2, 104, 64, 8, 64, 1700, 1638, 2 },
    { "gfx942", "AMD Instinct MI300X", &cdna3, 304, 64, 256, 192, 2100, 5325, 4 },
    { "gfx950", "AMD Instinct MI355X", &cdna4, 256, 160, 256, 288, 2400, 8000, 4 },
    { "gfx1100", "AMD Radeon RX 7900 XTX", &rdna3, 48, 64, 96, 24, 2500, 960, 16 },
    { "gfx1101", "AMD Radeon RX 7800 XT", &rdna3, 30, 64, 64, 16, 2430, 624, 16 },
    { "gfx1102", "AMD Radeon RX 7600", &small_rdna3, 16, 64, 32, 8, 2655, 288, 16 },
    { "gfx1103", "AMD Radeon 780M", &small_rdna3, 6, 64, 2, 32, 2700, 90, 0 },
    { "gfx1150", "AMD Radeon 890M", &small_rdna3, 8, 64, 2, 32, 2900, 120, 0 },
    { "gfx1151", "AMD Radeon 8060S", &rdna3, 20, 64, 32, 96, 2900, 256, 0 },
    { "gfx1152", "AMD Radeon 860M", &small_rdna3, 4, 64, 1, 32, 3000, 120, 0 },
    { "gfx1153", "AMD Radeon 820M", &small_rdna3, 1, 64, 1, 16, 2800, 120, 0 },
    { "gfx1200", "AMD Radeon RX 9060 XT", &rdna4, 16, 64, 32, 16, 3130, 320, 16 },
    { "gfx1201", "AMD Radeon RX 9070 XT", &rdna4, 32, 64, 64, 16, 2970, 640, 16 },
};

static const double MEMORY_EFFICIENCY = 0.85, SUSTAINED_CLOCK = 0.6;

static const struct target *find(const char *name)
{
    for (size_t i = 0; i < BQ_COUNT(targets); i++)
        if (strcmp(targets[i].name, name) == 0)
            return &targets[i];
    return NULL;
}

const bq_hip_generation *bq_hip_generation_of(const bq_caps *caps)
{
    const struct target *target = find(caps->target);
    return (target ? target : targets)->generation;
}

bool bq_hip_complete_caps(bq_caps *caps, double bus_bytes_per_us)
{
    const struct target *target = find(caps->target);
    if (!target)
        return false;
    caps->arch = (int)strtol(target->name + strlen("gfx"), NULL, 16);
    caps->untried = true;
    caps->cache_bytes = bq_max(caps->cache_bytes, (int64_t)target->cache_mb << 20);
    double reported = bus_bytes_per_us * target->transfers;
    caps->bytes_per_us =
        (reported > 0 ? reported : 1e3 * target->memory_gb_per_s) * MEMORY_EFFICIENCY;
    caps->flops_per_us =
        caps->clock_mhz * SUSTAINED_CLOCK * target->generation->matrix_rate * caps->units;
    return true;
}

bq_status bq_hip_describe(const char *name, bq_caps *caps)
{
    const struct target *target = find(name);
    if (!target)
        return bq_fail(BQ_ERR_INPUT,
                       "\"%s\" is not gfx90a, gfx942, gfx950, gfx1100 to gfx1103, "
                       "gfx1150 to gfx1153, gfx1200 or gfx1201",
                       name);
    *caps =
        BQ_INIT(bq_caps, .backend = "hip", .units = target->units,
                .shared_bytes = (int64_t)target->shared_kb << 10,
                .memory_bytes = (int64_t)target->memory_gb << 30, .clock_mhz = target->clock_mhz);
    snprintf(caps->name, sizeof caps->name, "%s", target->card);
    snprintf(caps->target, sizeof caps->target, "%s", target->name);
    bq_hip_complete_caps(caps, 0);
    return BQ_OK;
}
