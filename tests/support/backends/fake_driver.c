/*
 * The fake device. As on a GPU, a launch only queues work, and a fault shows at a later call and
 * then stays. A run of equal calls is carried out once, which is what makes timing free.
 */
#include <math.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/backends/fake.h"
#include "tests/support/backends/fake_device.h"
#include "tests/support/backends/faults.h"

typedef struct work {
    fake_kernel *run; /* NULL for none */
    bq_instance instance;
    bq_problem problem;
    bq_call call;
    double time_us; /* of a whole graph */
    bool clashes;
} work;

typedef struct state {
    int index; /* first, for the families to read */
    double clock_us, noise, drift, ramp_us;
    double sag, load_us, idle_since_us;
    unsigned seed;
    long throttle_period, samples;
    bq_vitals vitals;
    char lost_path[FAKE_TEXT_BYTES];
    bool capturing, poisoned;
    const void *last_weights;
    int last_stages; /* as for fake_neighbour_us */
    work queued, captured;
} state;

const char *fake_text(const char *key, const char *otherwise, char text[FAKE_TEXT_BYTES])
{
    const char *word = getenv("BQ_FAKE");
    size_t length = strlen(key);
    const char *found = otherwise;
    for (; word && *word; word += strcspn(word, " "), word += strspn(word, " "))
        if (strncmp(word, key, length) == 0 && word[length] == '=')
            found = word + length + 1;
    int shown = (int)(found == otherwise ? strlen(found) : strcspn(found, " "));
    snprintf(text, FAKE_TEXT_BYTES, "%.*s", shown, found);
    return text;
}

double fake_number(const char *key, double otherwise)
{
    char text[FAKE_TEXT_BYTES];
    return *fake_text(key, "", text) ? strtod(text, NULL) : otherwise;
}

void fake_log(const char *format, ...)
{
    char path[FAKE_TEXT_BYTES];
    FILE *file = *fake_text("log", "", path) ? fopen(path, "ae") : NULL;
    if (!file)
        return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

void fake_wait(const char *key)
{
    poll(NULL, 0, (int)fake_number(key, 0));
}

static bq_status health(const state *self)
{
    if (self->lost_path[0] && access(self->lost_path, F_OK) == 0)
        return bq_fail(BQ_ERR_DEVICE, "the device has fallen off the bus");
    return self->poisoned ? bq_fail(BQ_ERR_DEVICE, "an illegal memory access was encountered")
                          : BQ_OK;
}

static double real_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static bq_status drain(const bq_device *device)
{
    state *self = device->state;
    work *queued = &self->queued;
    queued->instance.site.problem = &queued->problem;
    if (queued->run && queued->run(&queued->instance, &queued->call) != BQ_OK)
        self->poisoned = true;
    queued->run = NULL;
    self->idle_since_us = real_us();
    return health(self);
}

static double slowing_by_power(state *self, double time_us)
{
    static const double least_rest_us = 90e3, limit_us = 100e3, most_load_us = 400e3;
    double now_us = real_us();
    if (now_us - self->idle_since_us > least_rest_us)
        self->load_us = fmax(0, self->load_us - (now_us - self->idle_since_us));
    self->idle_since_us = now_us;
    self->load_us = fmin(self->load_us + time_us, most_load_us);
    return self->load_us > limit_us ? self->sag : 0;
}

static bq_status enqueue(const bq_device *device, const work *next, double time_us)
{
    state *self = device->state;
    time_us *= 1 + slowing_by_power(self, time_us);
    const bq_call *last = &self->queued.call;
    if (last->y != next->call.y || last->x != next->call.x || last->tokens != next->call.tokens ||
        self->queued.run != next->run)
        drain(device);
    self->queued = *next;
    self->poisoned |= next->clashes;
    double cold = self->ramp_us > 0 ? fmax(0, 1 - self->clock_us / self->ramp_us) : 0;
    self->clock_us += time_us * (1 + self->drift * self->clock_us / 1e6) * (1 + cold);
    return BQ_OK;
}

bq_status fake_launch(const bq_instance *instance, const bq_call *call, fake_kernel *run,
                      double time_us)
{
    const bq_site *site = &instance->site;
    state *self = site->device->state;
    bool is_inline = strcmp(site->family->name, "fake_inline") == 0;
    int split = is_inline ? instance->params.values[FAKE_SPLIT] : 0;
    int stages_before = self->capturing ? self->last_stages : 0;
    self->last_stages = is_inline ? instance->params.values[FAKE_STAGES] : 0;
    time_us = call->weights == self->last_weights ? time_us / 2 : time_us;
    if (site->dependent_launch)
        time_us +=
            fake_number("neighbours", 0) ? fake_neighbour_us(is_inline * stages_before, split) : -1;
    bool clashes = site->dependent_launch && stages_before && split == fake_number("clash", -1);
    self->last_weights = call->weights;
    work next = { run,
                  *instance,
                  *site->problem,
                  *call,
                  self->captured.time_us + time_us,
                  self->capturing && (clashes || self->captured.clashes) };
    if (!self->capturing)
        return enqueue(site->device, &next, time_us + 3);
    self->captured = next;
    return BQ_OK;
}

static bq_status count(int *devices)
{
    *devices = (int)fake_number("devices", 1);
    return *devices > 0 ? BQ_OK : bq_fail(BQ_ERR_NO_DEVICE, "no fake device is plugged in");
}

static bq_status describe(const char *target, bq_caps *caps)
{
    if (strcmp(target, "fake_1") != 0)
        return bq_fail(BQ_ERR_INPUT, "\"%s\" is not the fake device's target", target);
    *caps = BQ_INIT(bq_caps, .backend = "fake", .target = "fake_1", .arch = 1, .units = 100,
                    .cache_bytes = 1024, .memory_bytes = 1 << 30, .clock_mhz = 1500,
                    .bytes_per_us = 1e4, .flops_per_us = 1e6, .host_memory = true,
                    .dependent_launch = true);
    char text[FAKE_TEXT_BYTES];
    caps->untried = fake_number("untried", 0);
    snprintf(caps->name, sizeof caps->name, "%.90s", fake_text("name", "Fake GPU", text));
    snprintf(caps->driver, sizeof caps->driver, "%.30s", fake_text("driver", "1.0", text));
    snprintf(caps->compiler, sizeof caps->compiler, "%.40s", fake_text("compiler", "1.0", text));
    return BQ_OK;
}

static bq_status open_device(int index, bq_device *device)
{
    state opened = { .index = index,
                     .noise = fake_number("noise", 0),
                     .drift = fake_number("drift", 0),
                     .sag = fake_number("sag", 0),
                     .ramp_us = fake_number("ramp_us", 0),
                     .seed = (unsigned)fake_number("seed", 1),
                     .throttle_period = (long)fake_number("throttle", 0),
                     .vitals = { .clock_mhz = 1500,
                                 .memory_clock_mhz = 2600,
                                 .celsius = 50,
                                 .watts = 300,
                                 .power_capped =
                                     fake_number("capped", 0) + fake_number("sag", 0) != 0,
                                 .other_processes = (int)fake_number("others", 0) } };
    fake_text("lost", "", opened.lost_path);
    if (health(&opened) != BQ_OK)
        return BQ_ERR_NO_DEVICE;
    device->state = malloc(sizeof opened);
    if (!device->state)
        return bq_fail(BQ_ERR_MEMORY, "out of memory");
    memcpy(device->state, &opened, sizeof opened);
    return describe("fake_1", &device->caps);
}

static void close_device(bq_device *device)
{
    free(device->state);
}

static bq_status sense(const bq_device *device, bq_vitals *vitals)
{
    *vitals = ((const state *)device->state)->vitals;
    char path[FAKE_TEXT_BYTES];
    vitals->other_processes += *fake_text("shared", "", path) && access(path, F_OK) == 0;
    return BQ_OK;
}

static bq_status allocate(const bq_device *device, size_t bytes, void **memory)
{
    *memory = aligned_alloc(256, (bytes / 256 + 1) * 256);
    return *memory ? health(device->state) : bq_fail(BQ_ERR_MEMORY, "out of device memory");
}

static void release(const bq_device *device, void *memory)
{
    drain(device);
    free(memory);
}

static bq_status synchronize(const bq_device *device, bq_stream stream)
{
    return drain(device);
}

static bq_status copy(const bq_device *device, void *to, const void *from, size_t bytes,
                      bq_stream stream)
{
    bq_status status = synchronize(device, stream);
    memcpy(to, from, bytes);
    return status;
}

static bq_status fill(const bq_device *device, void *to, uint8_t byte, size_t bytes,
                      bq_stream stream)
{
    bq_status status = synchronize(device, stream);
    memset(to, byte, bytes);
    return status;
}

/* Streams, events, graphs and kernels are all blocks from malloc. */
static bq_status make_handle(const bq_device *device, void **handle)
{
    return allocate(device, sizeof(work), handle);
}

static bq_status event_record(const bq_device *device, void *event, bq_stream stream)
{
    *(double *)event = ((const state *)device->state)->clock_us;
    return BQ_OK;
}

static bq_status event_elapsed(const bq_device *device, void *start, void *end, double *time_us)
{
    state *self = device->state;
    self->samples++;
    self->vitals.throttled = self->throttle_period && self->samples % self->throttle_period == 0;
    double error = self->noise * (2.0 * rand_r(&self->seed) / RAND_MAX - 1);
    *time_us = (*(double *)end - *(double *)start) * (1 + error) * (self->vitals.throttled ? 3 : 1);
    return health(self);
}

static bq_status capture_begin(const bq_device *device, bq_stream stream)
{
    state *self = device->state;
    self->capturing = true;
    self->last_weights = NULL;
    self->last_stages = 0;
    self->captured = (work){ 0 };
    return BQ_OK;
}

static bq_status capture_end(const bq_device *device, bq_stream stream, void **graph)
{
    state *self = device->state;
    self->capturing = false;
    bq_status status = make_handle(device, graph);
    if (*graph)
        *(work *)*graph = self->captured;
    return status;
}

static bq_status graph_launch(const bq_device *device, void *graph, bq_stream stream)
{
    return enqueue(device, graph, ((const work *)graph)->time_us);
}

static const char *toolchain(void)
{
    return "fake";
}

static bq_status compile(const bq_caps *caps, const bq_source_text *source, bq_binary *binary)
{
    fake_log("compile %d %s\n", (int)getpid(), source->text);
    fake_wait("compile_ms");
    for (fault kind = 0; kind < FAULT_COUNT; kind++)
        if (strcmp(source->text, fault_names[kind]) == 0 && fault_compile(kind) != BQ_OK)
            return BQ_ERR_COMPILE;
    *binary = (bq_binary){ strdup(source->text), strlen(source->text) };
    return binary->bytes ? BQ_OK : bq_fail(BQ_ERR_MEMORY, "out of memory");
}

static bq_status kernel_load(const bq_device *device, const bq_binary *binary, const char *entry,
                             void **kernel)
{
    return make_handle(device, kernel);
}

/* Families launch through fake_launch, so this is another library's kernel, in a graph. */
static bq_status kernel_launch(const bq_device *device, void *kernel, const bq_launch *launch,
                               bq_stream stream)
{
    state *self = device->state;
    self->last_stages = 0;
    self->captured.time_us += FAKE_OTHER_US;
    return BQ_OK;
}

static bq_status reference(const bq_device *device, const bq_operands *operands, bq_answer *answers,
                           bq_stream stream)
{
    char kind[FAKE_TEXT_BYTES];
    bq_status status = bq_reference_matmul(operands, 0, operands->weights->n, answers);
    if (strcmp(fake_text("reference", "", kind), "wrong") == 0)
        answers[operands->tokens * operands->weights->n - 1].value += 1;
    return status;
}

static bq_status compare(const bq_device *device, const bq_judging *judging, bq_tally *tally,
                         bq_stream stream)
{
    bq_status status = synchronize(device, stream);
    bq_reference_judge(judging, tally);
    return status;
}

bq_driver fake_driver = {
    .name = "fake",
    .gpu = true,
    .count = count,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .sense = sense,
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
};

__attribute__((constructor)) static void offer_reference(void)
{
    char kind[FAKE_TEXT_BYTES];
    if (*fake_text("reference", "", kind)) {
        fake_driver.reference = reference;
        fake_driver.compare = compare;
    }
}
