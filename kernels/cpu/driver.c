/*
 * The CPU as a device. Work is done when it is asked for, so streams are all NULL and an event is a
 * reading of the clock.
 *
 * The roofline is nominal, not measured, so that opening is quick and every process on a machine
 * gets the same caps and hence the same untuned plans. Arithmetic is two vector multiply-adds a
 * cycle on each processor. No interface reports memory bandwidth; a core keeps about 12 GB/s in
 * flight, and a machine has about one 25 GB/s channel for every eight processors, and at least two.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "cpu/cpu.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

static const struct {
    const char *target;
    int float_lanes;
} levels[] = {
    [CPU_ARCH_PORTABLE] = { "portable", 4 },
    [CPU_ARCH_AVX2] = { "avx2", 8 },
    [CPU_ARCH_AVX512] = { "avx512", 16 },
    [CPU_ARCH_AVX512_BF16] = { "avx512_bf16", 16 },
};

static int detect_arch(void)
{
#ifdef __x86_64__
    unsigned features[4] = { 0 };
    __get_cpuid(1, &features[0], &features[1], &features[2], &features[3]);
    if (!__builtin_cpu_supports("avx2") || !(features[2] & bit_FMA) || !(features[2] & bit_F16C))
        return CPU_ARCH_PORTABLE;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw"))
        return CPU_ARCH_AVX2;
    bool pairs = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi");
    return pairs ? CPU_ARCH_AVX512_BF16 : CPU_ARCH_AVX512;
#else
    return CPU_ARCH_PORTABLE;
#endif
}

/* The value on the first line of a file that starts with `key`. Leaves `value` if there is none. */
static void read_field(const char *path, const char *key, char *value, size_t bytes)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) == 0) {
            const char *start = line + strlen(key);
            start += strspn(start, " \t:");
            snprintf(value, bytes, "%.*s", (int)strcspn(start, "\n"), start);
            break;
        }
    }
    fclose(file);
}

/* The highest clock where the kernel knows it, else the nominal one, else 0. */
static double detect_clock_mhz(void)
{
    char text[32] = "";
    read_field("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", "", text, sizeof text);
    if (text[0])
        return strtod(text, NULL) / 1000;
    read_field("/proc/cpuinfo", "cpu MHz", text, sizeof text);
    return round(strtod(text, NULL));
}

static bq_caps caps_of(int arch, int units, double clock_mhz)
{
    bq_caps caps = BQ_INIT(bq_caps, .backend = "cpu", .name = "CPU", .driver = "none", .arch = arch,
                           .units = units, .cache_bytes = 32 << 20, .memory_bytes = 16LL << 30,
                           .clock_mhz = clock_mhz > 0 ? clock_mhz : 3000, .host_memory = true);
    snprintf(caps.target, sizeof caps.target, "%s", levels[arch].target);
#ifdef __clang__
    snprintf(caps.compiler, sizeof caps.compiler, "clang %d.%d", __clang_major__, __clang_minor__);
#else
    snprintf(caps.compiler, sizeof caps.compiler, "gcc %d.%d", __GNUC__, __GNUC_MINOR__);
#endif
    caps.flops_per_us = units * caps.clock_mhz * levels[arch].float_lanes * 4;
    caps.bytes_per_us = fmin(12e3 * units, 25e3 * fmax(2, units / 8.0));
    return caps;
}

static bq_status describe(const char *target, bq_caps *caps)
{
    for (size_t arch = 0; arch < BQ_COUNT(levels); arch++) {
        if (strcmp(target, levels[arch].target) == 0) {
            *caps = caps_of((int)arch, 8, 0);
            return BQ_OK;
        }
    }
    return bq_fail(BQ_ERR_INPUT,
                   "\"%s\" is not a CPU target: portable, avx2 or avx512, and avx512_bf16", target);
}

static bq_status count(int *devices)
{
    *devices = 1;
    return BQ_OK;
}

/* Results are kept by name. Virtual machines give generations one brand, and Arm's have none. */
static void name_processor(bq_caps *caps)
{
    static const char path[] = "/proc/cpuinfo";
    char brand[52] = "CPU", family[8] = "0", model[8] = "0";
    struct utsname system;
    if (uname(&system) == 0)
        snprintf(brand, sizeof brand, "%.51s", system.machine);
    read_field(path, "model name", brand, sizeof brand);
    read_field(path, "cpu family", family, sizeof family);
    read_field(path, "model\t", model, sizeof model);
    read_field(path, "CPU implementer", family, sizeof family);
    read_field(path, "CPU part", model, sizeof model);
    snprintf(caps->name, sizeof caps->name, "%s (%.11s on model %s.%s)", brand, caps->target,
             family, model);
}

static bq_status open_device(int index, bq_device *device)
{
    if (index != 0)
        return bq_fail(BQ_ERR_NO_DEVICE, "there is no cpu:%d; all processors are one device",
                       index);
    bq_pool *pool = NULL;
    bq_status status = bq_pool_create(&pool);
    if (status != BQ_OK)
        return status;
    device->state = pool;
    bq_caps *caps = &device->caps;
    *caps = caps_of(detect_arch(), bq_pool_processors(pool), detect_clock_mhz());
    name_processor(caps);
    caps->memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
#ifdef _SC_LEVEL3_CACHE_SIZE
    if (sysconf(_SC_LEVEL3_CACHE_SIZE) > 0)
        caps->cache_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
    return BQ_OK;
}

static void close_device(bq_device *device)
{
    bq_pool_destroy(device->state);
    device->state = NULL;
}

static bq_status pin(const bq_device *device, const int *processors, size_t processor_count)
{
    return bq_pool_pin(device->state, processors, processor_count);
}

/* Prefetchers stop at the end of a page, so weights stream faster from huge ones. */
static bq_status allocate(const bq_device *device, size_t bytes, void **memory)
{
    (void)device;
    enum { HUGE_PAGE_BYTES = 2 << 20 };
    bool huge = bytes >= HUGE_PAGE_BYTES;
    if (posix_memalign(memory, huge ? HUGE_PAGE_BYTES : 256, bytes ? bytes : 1) != 0)
        return bq_fail(BQ_ERR_MEMORY, "no memory for %zu bytes", bytes);
    if (huge)
        madvise(*memory, bytes - bytes % HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    return BQ_OK;
}

static void release(const bq_device *device, void *memory)
{
    (void)device;
    free(memory);
}

static bq_status copy(const bq_device *device, void *to, const void *from, size_t bytes,
                      bq_stream stream)
{
    (void)device, (void)stream;
    if (bytes)
        memmove(to, from, bytes);
    return BQ_OK;
}

static bq_status fill(const bq_device *device, void *to, uint8_t byte, size_t bytes,
                      bq_stream stream)
{
    (void)device, (void)stream;
    if (bytes)
        memset(to, byte, bytes);
    return BQ_OK;
}

static bq_status stream_create(const bq_device *device, bq_stream *stream)
{
    (void)device;
    *stream = NULL;
    return BQ_OK;
}

static void stream_destroy(const bq_device *device, bq_stream stream)
{
    (void)device, (void)stream;
}

static bq_status synchronize(const bq_device *device, bq_stream stream)
{
    (void)device, (void)stream;
    return BQ_OK;
}

static bq_status event_create(const bq_device *device, void **event)
{
    (void)device;
    *event = calloc(1, sizeof(struct timespec));
    return *event ? BQ_OK : bq_fail(BQ_ERR_MEMORY, "no memory for an event");
}

static bq_status event_record(const bq_device *device, void *event, bq_stream stream)
{
    (void)device, (void)stream;
    clock_gettime(CLOCK_MONOTONIC, event);
    return BQ_OK;
}

static bq_status event_elapsed(const bq_device *device, void *start, void *end, double *time_us)
{
    (void)device;
    const struct timespec *from = start;
    const struct timespec *to = end;
    *time_us =
        (double)(to->tv_sec - from->tv_sec) * 1e6 + (double)(to->tv_nsec - from->tv_nsec) / 1e3;
    return BQ_OK;
}

const bq_driver bq_cpu_driver = {
    .name = "cpu",
    .count = count,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .pin = pin,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .fill = fill,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .synchronize = synchronize,
    .event_create = event_create,
    .event_destroy = release,
    .event_record = event_record,
    .event_elapsed = event_elapsed,
};
