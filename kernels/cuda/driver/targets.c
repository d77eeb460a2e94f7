/*
 * What each architecture can do, and a typical card of each, for compiling without one. Only the
 * H100's rates are measured; the others follow the data sheets.
 */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "cuda/driver/driver.h"

static const struct target {
    int arch;
    const char *card;
    int units, shared_kb, cache_mb, memory_gb, clock_mhz, memory_gb_per_s;
    /* 16-bit operations a clock and multiprocessor: at best, and with mma.sync */
    int tensor_rate, mma_rate;
    double sustained; /* the share of its top clock that the card holds under that load */
} targets[] = {
    { 80, "NVIDIA A100-SXM4-80GB", 108, 163, 40, 80, 1410, 2039, 2048, 2048, 0.9 },
    { 86, "NVIDIA A10", 72, 99, 6, 24, 1695, 600, 1024, 1024, 0.8 },
    { 87, "Orin", 16, 163, 4, 64, 1300, 205, 2048, 2048, 0.9 },
    { 89, "NVIDIA L40S", 142, 99, 96, 48, 2520, 864, 1024, 1024, 0.8 },
    { 90, "NVIDIA H100 80GB HBM3", 132, 227, 50, 80, 1980, 3352, 4096, 2560, 0.7473 },
    { 100, "NVIDIA B200", 148, 227, 126, 180, 1965, 7672, 8192, 2048, 0.7 },
    { 103, "NVIDIA B300", 148, 227, 126, 270, 2032, 7672, 8192, 2048, 0.7 },
    { 110, "NVIDIA Thor", 20, 227, 32, 128, 1575, 273, 8192, 2048, 0.7 },
    { 120, "NVIDIA GeForce RTX 5090", 170, 99, 96, 32, 2407, 1792, 1024, 1024, 0.8 },
    { 121, "NVIDIA GB10", 48, 99, 24, 128, 2418, 273, 1024, 1024, 0.8 },
};

/*
 * Cards whose tensor cores are sold slower than their architecture's, when they add in FP32, by a
 * word of their names. They have the power to hold nearly their top clock.
 */
static const struct slowed_card {
    const char *word;
    int tensor_rate;
    double sustained;
} slowed_cards[] = {
    { "GeForce", 512, 1.0 },
    { "H20", 1024, 0.93 },
    { "L40", 512, 0.95 },
    { "L20", 512, 0.95 },
};

static const double MEMORY_EFFICIENCY = 0.925;

/* So that H20 finds an H20-3e, and no H200. */
static bool has_word(const char *name, const char *word)
{
    const char *found = strstr(name, word);
    return found && !isalnum((unsigned char)found[strlen(word)]);
}

/* The row of the latest architecture that is not newer, with this card's own rates. */
static struct target rates_of(const bq_caps *caps)
{
    size_t row = BQ_COUNT(targets) - 1;
    while (row > 0 && targets[row].arch > caps->arch)
        row--;
    struct target rates = targets[row];
    for (size_t i = 0; i < BQ_COUNT(slowed_cards); i++) {
        if (has_word(caps->name, slowed_cards[i].word)) {
            rates.tensor_rate = rates.mma_rate = slowed_cards[i].tensor_rate;
            rates.sustained = slowed_cards[i].sustained;
        }
    }
    return rates;
}

void bq_cuda_set_roofline(bq_caps *caps, double peak_bytes_per_us)
{
    struct target rates = rates_of(caps);
    if (peak_bytes_per_us <= 0)
        peak_bytes_per_us = 1e3 * rates.memory_gb_per_s * caps->units / rates.units;
    caps->untried = caps->arch != 90;
    caps->bytes_per_us = peak_bytes_per_us * MEMORY_EFFICIENCY;
    caps->flops_per_us = caps->clock_mhz * rates.sustained * rates.tensor_rate * caps->units;
}

double bq_cuda_mma_rate(const bq_caps *caps)
{
    return rates_of(caps).mma_rate;
}

bq_status bq_cuda_describe(const char *name, bq_caps *caps)
{
    for (const struct target *target = targets; target < targets + BQ_COUNT(targets); target++) {
        bq_caps typical =
            BQ_INIT(bq_caps, .backend = "cuda", .arch = target->arch, .units = target->units,
                    .shared_bytes = (int64_t)target->shared_kb << 10,
                    .cache_bytes = (int64_t)target->cache_mb << 20,
                    .memory_bytes = (int64_t)target->memory_gb << 30,
                    .clock_mhz = target->clock_mhz, .dependent_launch = target->arch >= 90);
        snprintf(typical.target, sizeof typical.target, "sm_%d", target->arch);
        if (strcmp(typical.target, name) != 0)
            continue;
        snprintf(typical.name, sizeof typical.name, "%s", target->card);
        bq_cuda_set_roofline(&typical, 1e3 * target->memory_gb_per_s);
        *caps = typical;
        return BQ_OK;
    }
    return bq_fail(BQ_ERR_INPUT,
                   "\"%s\" is not sm_80, sm_86, sm_87, sm_89, sm_90, sm_100, sm_103, sm_110, "
                   "sm_120 or sm_121",
                   name);
}
