/*
 * Contexts: a device, opened by name or only described, with its tables and kernels.
 *
 * Families and tuners know a context only by its device, so the live contexts are listed, and a
 * device that belongs to none is noticed instead of being trusted.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

static pthread_mutex_t live_lock = PTHREAD_MUTEX_INITIALIZER;
static bq_context *live;

const char *bq_version(void)
{
    return BQ_VERSION;
}

bq_context *bq_context_of(const bq_device *device)
{
    pthread_mutex_lock(&live_lock);
    bq_context *context = live;
    while (context && &context->device != device)
        context = context->next;
    pthread_mutex_unlock(&live_lock);
    return context;
}

static bq_context *new_context(const bq_driver *driver)
{
    bq_context *context = calloc(1, sizeof *context);
    if (!context)
        return NULL;
    context->device.driver = driver;
    context->device.caps.size = sizeof context->device.caps;
    pthread_mutex_init(&context->lock, NULL);
    bq_kernel_store_open(&context->kernels);
    pthread_mutex_lock(&live_lock);
    context->next = live;
    live = context;
    pthread_mutex_unlock(&live_lock);
    return context;
}

static void free_context(bq_context *context, bool opened)
{
    pthread_mutex_lock(&live_lock);
    bq_context **link = &live;
    while (*link && *link != context)
        link = &(*link)->next;
    *link = context->next;
    pthread_mutex_unlock(&live_lock);

    bq_kernel_store_close(&context->kernels, &context->device);
    if (opened)
        context->device.driver->close(&context->device);
    bq_tables_free(context);
    bq_defaults_free(context);
    bq_verdicts_free(context);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

void bq_context_destroy(bq_context *context)
{
    if (context)
        free_context(context, !context->device.offline);
}

static void sign_caps(const bq_driver *driver, bq_caps *caps)
{
    caps->size = sizeof *caps;
    snprintf(caps->backend, sizeof caps->backend, "%s", driver->name);
}

static bq_status open_device(const bq_driver *driver, int index, bq_context **context)
{
    int count = 0;
    BQ_TRY(driver->count(&count));
    if (index >= count)
        return bq_fail(BQ_ERR_NO_DEVICE, "the %s back end has %d device%s", driver->name, count,
                       count == 1 ? "" : "s");
    bq_context *made = new_context(driver);
    if (!made)
        return bq_no_memory();
    bq_status status = driver->open(index, &made->device);
    if (status != BQ_OK) {
        free_context(made, false);
        return status;
    }
    made->device.driver = driver;
    sign_caps(driver, &made->device.caps);
    *context = made;
    return BQ_OK;
}

static bq_status open_first_gpu(bq_context **context)
{
    char reasons[1024] = "";
    const bq_driver *driver = NULL;
    for (size_t i = 0; (driver = bq_driver_at(i)); i++) {
        if (!driver->gpu)
            continue;
        if (open_device(driver, 0, context) == BQ_OK)
            return BQ_OK;
        size_t used = strlen(reasons);
        snprintf(reasons + used, sizeof reasons - used, "%s%s: %s", used ? "; " : "", driver->name,
                 bq_last_error());
    }
    return bq_fail(BQ_ERR_NO_DEVICE, "no GPU is usable: %s",
                   *reasons ? reasons : "libbq was built with no GPU back end");
}

static bq_status find_backend(const char *name, const bq_driver **driver)
{
    *driver = bq_driver_find(name);
    if (*driver)
        return BQ_OK;
    char known[512] = "";
    const bq_driver *each = NULL;
    for (size_t i = 0; (each = bq_driver_at(i)); i++) {
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", each->name);
    }
    bq_fail(BQ_ERR_NO_DEVICE, "there is no back end \"%s\"; this libbq has %s", name, known);
    return BQ_ERR_NO_DEVICE;
}

static bq_status open_named(const char *device, bq_context **context)
{
    size_t length = strcspn(device, ":");
    const char *number = device[length] ? device + length + 1 : "0";
    size_t digits = strspn(number, "0123456789");
    if (length == 0 || digits == 0 || number[digits])
        return bq_fail(BQ_ERR_INPUT, "expected auto, gpu, cpu, or a back end and number as cuda:0");
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)bq_min((int64_t)length, sizeof name - 1), device);
    const bq_driver *driver = NULL;
    BQ_TRY(find_backend(name, &driver));
    return open_device(driver, (int)bq_min(strtoll(number, NULL, 10), INT_MAX), context);
}

static bq_status open_any(const char *device, bq_context **context)
{
    if (strcmp(device, "gpu") == 0)
        return open_first_gpu(context);
    if (strcmp(device, "auto") == 0)
        return open_first_gpu(context) == BQ_OK ? BQ_OK : open_named("cpu", context);
    return bq_wrap(open_named(device, context), "opening device \"%s\"", device);
}

bq_status bq_context_create(const char *device, bq_context **context)
{
    BQ_REQUIRE(context);
    *context = NULL;
    BQ_REQUIRE(device);
    BQ_TRY(open_any(device, context));
    bq_status status = bq_load_constants(*context);
    if (status == BQ_OK)
        status = bq_add_starting_tables(*context);
    if (status != BQ_OK) {
        bq_context_destroy(*context);
        *context = NULL;
    }
    return status;
}

bq_status bq_caps_of_target(const char *target, bq_caps *caps)
{
    BQ_REQUIRE(target);
    char reasons[1024] = "";
    const bq_driver *driver = NULL;
    for (size_t i = 0; (driver = bq_driver_at(i)); i++) {
        if (!driver->describe)
            continue;
        bq_caps typical = { .size = sizeof typical };
        bq_status status = driver->describe(target, &typical);
        if (status == BQ_ERR_INPUT) {
            size_t used = strlen(reasons);
            snprintf(reasons + used, sizeof reasons - used, "%s%s", used ? "; " : "",
                     bq_last_error());
            continue;
        }
        BQ_TRY(status);
        sign_caps(driver, &typical);
        return bq_struct_write("bq_caps", &typical, sizeof typical, caps);
    }
    const char *owner = !strncmp(target, "sm_", 3)   ? "cuda"
                        : !strncmp(target, "gfx", 3) ? "hip"
                                                     : NULL;
    if (owner && !bq_driver_find(owner))
        return bq_fail(BQ_ERR_NO_DEVICE, "libbq was built without the %s back end", owner);
    return bq_fail(BQ_ERR_INPUT, "%s", reasons);
}

bq_status bq_context_create_offline(const bq_caps *caps, bq_context **context)
{
    BQ_REQUIRE(context);
    *context = NULL;
    bq_caps ours;
    BQ_TRY(bq_struct_read("bq_caps", caps, &ours, sizeof ours));
    ours.backend[sizeof ours.backend - 1] = '\0';
    ours.name[sizeof ours.name - 1] = '\0';
    ours.target[sizeof ours.target - 1] = '\0';
    const bq_driver *driver = NULL;
    BQ_TRY(find_backend(ours.backend, &driver));
    *context = new_context(driver);
    if (!*context)
        return bq_no_memory();
    (*context)->device.offline = true;
    (*context)->device.caps = ours;
    bq_status status = bq_load_constants(*context);
    if (status != BQ_OK) {
        bq_context_destroy(*context);
        *context = NULL;
    }
    return status;
}

const bq_device *bq_context_device(const bq_context *context)
{
    return context ? &context->device : NULL;
}

static const bq_layout *first_layout(const bq_caps *caps)
{
    const bq_layout *layout = NULL;
    for (size_t i = 0; (layout = bq_layout_at(i)); i++)
        if (strcmp(layout->backend, caps->backend) == 0)
            break;
    return layout;
}

const bq_layout *bq_usual_layout(const bq_context *context)
{
    return context ? first_layout(&context->device.caps) : NULL;
}

static const bq_layout *preferred_layout(const bq_caps *caps, const bq_problem *problem)
{
    const bq_layout *layout = NULL;
    for (size_t i = 0; (layout = bq_layout_at(i)); i++)
        if (strcmp(layout->backend, caps->backend) == 0 && layout->preferred &&
            layout->preferred(caps, problem) && bq_layout_runs(layout, problem, false))
            return layout;
    return first_layout(caps);
}

const bq_layout *bq_layout_for(const bq_caps *caps, const bq_problem *problem)
{
    bq_problem ours;
    if (!caps || bq_problem_read(problem, &ours) != BQ_OK)
        return caps ? first_layout(caps) : NULL;
    bq_problem form = bq_problem_form(&ours, false);
    const bq_layout *usual = preferred_layout(caps, &form), *layout = usual;
    for (size_t i = 0; layout && !bq_layout_serves_both(layout, caps, &ours); i++)
        layout = bq_layout_at(i);
    return layout ? layout : usual;
}

bq_status bq_context_exclude_family(bq_context *context, const bq_family *family)
{
    BQ_REQUIRE(context);
    BQ_REQUIRE(family);
    if (bq_family_find(family->name) != family)
        return bq_fail(BQ_ERR_INPUT, "family %s is not registered", family->name);
    pthread_mutex_lock(&context->lock);
    size_t place = 0;
    while (place < context->excluded_count && context->excluded[place] != family)
        place++;
    if (place == context->excluded_count)
        context->excluded[context->excluded_count++] = family;
    pthread_mutex_unlock(&context->lock);
    return BQ_OK;
}

bq_status bq_require_online(const bq_context *context)
{
    if (context->device.offline)
        return bq_fail(BQ_ERR_UNSUPPORTED, "an offline context can only compile");
    return BQ_OK;
}

bq_status bq_context_pin_threads(bq_context *context, const int *processors, size_t count)
{
    BQ_REQUIRE(context);
    BQ_REQUIRE(processors);
    BQ_TRY(bq_require_online(context));
    if (count == 0)
        return bq_fail(BQ_ERR_INPUT, "there are no processors to pin threads to");
    const bq_device *device = &context->device;
    return device->driver->pin ? device->driver->pin(device, processors, count) : BQ_OK;
}

bq_status bq_memory_allocate(bq_context *context, size_t bytes, void **memory)
{
    BQ_REQUIRE(memory);
    *memory = NULL;
    BQ_REQUIRE(context);
    BQ_TRY(bq_require_online(context));
    if (bytes > PTRDIFF_MAX)
        return bq_fail(BQ_ERR_MEMORY, "no device has %zu bytes", bytes);
    return bytes ? context->device.driver->allocate(&context->device, bytes, memory) : BQ_OK;
}

void bq_memory_free(bq_context *context, void *memory)
{
    if (context && memory)
        context->device.driver->release(&context->device, memory);
}

bq_status bq_memory_copy(bq_context *context, void *to, const void *from, size_t bytes,
                         bq_stream stream)
{
    BQ_REQUIRE(context);
    BQ_TRY(bq_require_online(context));
    const bq_device *device = &context->device;
    if (bytes) {
        BQ_REQUIRE(to);
        BQ_REQUIRE(from);
        BQ_TRY(device->driver->copy(device, to, from, bytes, stream));
    }
    return device->driver->synchronize(device, stream);
}
