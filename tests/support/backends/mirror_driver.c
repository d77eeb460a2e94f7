/*
 * The simulated H100's clock. Samples carry 0.5% of noise, and large calls swing through 8% every
 * few seconds, as under a power cap. Outputs are never written, and every comparison passes.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/support/backends/mirror.h"

static const double COMPILE_US = 1e6, LOAD_US = 1500, CAPTURE_US = 300, SMALL_JOB_US = 10;
static const double NOISE = 0.005, SWING = 0.08, SWING_PERIOD_US = 3e6;
static const double BYTES_PER_US = 2.5e6 / MIRROR_SCALE;
enum { POWER_CAPPED_TOKENS = 512, LARGEST_GUARD_BYTES = 16384 };

typedef struct work {
    double time_us;
    int64_t tokens;
} work;

/* A worker has one device and one stream. */
static struct {
    double clock_us, owed_us;
    bool capturing;
    work captured;
    unsigned seed;
} card;

/* Sleeping is coarse, so short waits are saved up and a long one is paid back. */
static void pass_time(double time_us)
{
    card.clock_us += time_us;
    card.owed_us += time_us;
    if (card.owed_us < 2000 || !getenv("BQ_MIRROR_LIVE"))
        return;
    struct timespec before;
    struct timespec after;
    long nanoseconds = lround(1e3 * card.owed_us);
    clock_gettime(CLOCK_MONOTONIC, &before);
    nanosleep(&(struct timespec){ nanoseconds / 1000000000, nanoseconds % 1000000000 }, NULL);
    clock_gettime(CLOCK_MONOTONIC, &after);
    card.owed_us -= 1e6 * (double)(after.tv_sec - before.tv_sec) +
                    1e-3 * (double)(after.tv_nsec - before.tv_nsec);
}

static void perform(work job)
{
    double sag = (1 + sin(2 * M_PI * card.clock_us / SWING_PERIOD_US)) / 2;
    pass_time(job.time_us * (1 + (job.tokens >= POWER_CAPPED_TOKENS ? SWING * sag : 0)));
}

void mirror_launch(double time_us, int64_t tokens)
{
    if (card.capturing)
        card.captured = (work){ card.captured.time_us + time_us, tokens };
    else
        perform((work){ time_us + 3, tokens });
}

static bq_status count(int *devices)
{
    *devices = 1;
    return BQ_OK;
}

static bq_status open_device(int index, bq_device *device)
{
    bq_caps *caps = &device->caps;
    card.seed = (unsigned)time(NULL) * (getenv("BQ_MIRROR_LIVE") != NULL);
    bq_status status = bq_caps_of_target("sm_90", caps);
    memcpy(caps->backend, "mirror", sizeof "mirror");
    memcpy(caps->name, "Simulated H100", sizeof "Simulated H100");
    caps->cache_bytes /= (int64_t)MIRROR_SCALE * MIRROR_SCALE;
    caps->host_memory = true;
    return status;
}

static void close_device(bq_device *device)
{
}

static bq_status allocate(const bq_device *device, size_t bytes, void **memory)
{
    *memory = aligned_alloc(256, (bytes / 256 + 1) * 256);
    return *memory ? BQ_OK : bq_fail(BQ_ERR_MEMORY, "out of device memory");
}

static void release(const bq_device *device, void *memory)
{
    free(memory);
}

static bq_status make_handle(const bq_device *device, void **handle)
{
    return allocate(device, sizeof(work), handle);
}

static bq_status copy(const bq_device *device, void *to, const void *from, size_t bytes,
                      bq_stream stream)
{
    memcpy(to, from, bytes);
    pass_time(SMALL_JOB_US);
    return BQ_OK;
}

static bq_status fill(const bq_device *device, void *to, uint8_t byte, size_t bytes,
                      bq_stream stream)
{
    if (bytes <= LARGEST_GUARD_BYTES)
        memset(to, byte, bytes);
    pass_time(SMALL_JOB_US + (double)bytes / BYTES_PER_US);
    return BQ_OK;
}

static bq_status synchronize(const bq_device *device, bq_stream stream)
{
    pass_time(SMALL_JOB_US);
    return BQ_OK;
}

static bq_status event_record(const bq_device *device, void *event, bq_stream stream)
{
    *(double *)event = card.clock_us;
    return BQ_OK;
}

static bq_status event_elapsed(const bq_device *device, void *start, void *end, double *time_us)
{
    double error = 0; /* the sum of three uniform draws has a deviation of 1 */
    for (int draw = 0; draw < 3; draw++)
        error += 2.0 * rand_r(&card.seed) / RAND_MAX - 1;
    *time_us = (*(double *)end - *(double *)start) * (1 + NOISE * error);
    return synchronize(device, NULL);
}

static bq_status capture_begin(const bq_device *device, bq_stream stream)
{
    card.capturing = true;
    card.captured = (work){ 0 };
    return BQ_OK;
}

static bq_status capture_end(const bq_device *device, bq_stream stream, void **graph)
{
    card.capturing = false;
    pass_time(CAPTURE_US);
    bq_status status = make_handle(device, graph);
    if (*graph)
        *(work *)*graph = card.captured;
    return status;
}

static bq_status graph_launch(const bq_device *device, void *graph, bq_stream stream)
{
    perform(*(const work *)graph);
    return BQ_OK;
}

static const char *toolchain(void)
{
    return "mirror";
}

static bq_status compile(const bq_caps *caps, const bq_source_text *source, bq_binary *binary)
{
    pass_time(COMPILE_US);
    *binary = (bq_binary){ strdup(source->entry), strlen(source->entry) };
    return binary->bytes ? BQ_OK : bq_fail(BQ_ERR_MEMORY, "out of memory");
}

static bq_status kernel_load(const bq_device *device, const bq_binary *binary, const char *entry,
                             void **kernel)
{
    pass_time(LOAD_US);
    return make_handle(device, kernel);
}

static bq_status kernel_launch(const bq_device *device, void *kernel, const bq_launch *launch,
                               bq_stream stream)
{
    return bq_fail(BQ_ERR_UNSUPPORTED, "the mirror's families launch through mirror_launch");
}

static bq_status reference(const bq_device *device, const bq_operands *operands, bq_answer *answers,
                           bq_stream stream)
{
    const bq_tensor *weights = operands->weights;
    pass_time(1e-3 * (double)(operands->tokens * weights->n * weights->k));
    return bq_reference_matmul(operands, 0, weights->n, answers);
}

static bq_status compare(const bq_device *device, const bq_judging *judging, bq_tally *tally,
                         bq_stream stream)
{
    int64_t outputs = judging->tokens * judging->n;
    tally->outputs += (uint64_t)outputs;
    tally->answer_squares += 1;
    pass_time((double)outputs * (double)(sizeof(bq_answer) + bq_dtype_bytes(judging->dtype)) /
              BYTES_PER_US);
    return synchronize(device, stream);
}

const bq_driver mirror_driver = {
    .name = "mirror",
    .gpu = true,
    .count = count,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .fill = fill,
    .stream_create = make_handle,
    .stream_destroy = release,
    .synchronize = synchronize,
    .event_create = make_handle,
    .event_destroy = release,
    .event_record = event_record,
    .event_elapsed = event_elapsed,
    .capture_begin = capture_begin,
    .capture_end = capture_end,
    .graph_launch = graph_launch,
    .graph_destroy = release,
    .toolchain = toolchain,
    .compile = compile,
    .kernel_load = kernel_load,
    .kernel_unload = release,
    .kernel_launch = kernel_launch,
    .reference = reference,
    .compare = compare,
};
