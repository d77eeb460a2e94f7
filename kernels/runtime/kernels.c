/*
 * A context's loaded kernels, each loaded once however many plans and threads want it.
 *
 * Compiling takes about a second, so it happens outside the lock. The thread that compiles a kernel
 * marks it busy: threads that want the same one wait, and the others carry on. A failure is not
 * remembered, since memory or a compiler may turn up later.
 */
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

typedef struct bq_stored_kernel {
    struct bq_stored_kernel *next;
    enum { ABSENT, BUSY, LOADED } state;
    void *kernel;
    char *text; /* follows the entry */
    char entry[];
} stored_kernel;

void bq_kernel_store_open(bq_kernel_store *store)
{
    pthread_mutex_init(&store->lock, NULL);
    pthread_cond_init(&store->settled, NULL);
}

void bq_kernel_store_close(bq_kernel_store *store, const bq_device *device)
{
    for (size_t i = 0; i < BQ_COUNT(store->buckets); i++) {
        while (store->buckets[i]) {
            stored_kernel *first = store->buckets[i];
            store->buckets[i] = first->next;
            if (first->state == LOADED)
                device->driver->kernel_unload(device, first->kernel);
            free(first);
        }
    }
    pthread_cond_destroy(&store->settled);
    pthread_mutex_destroy(&store->lock);
}

static uint64_t hash_source(uint64_t hash, const bq_source_text *source)
{
    hash = bq_hash(hash, source->entry, strlen(source->entry) + 1);
    return bq_hash(hash, source->text, strlen(source->text) + 1);
}

static stored_kernel *find_or_add(bq_kernel_store *store, const bq_source_text *source)
{
    stored_kernel **bucket =
        &store->buckets[(hash_source(BQ_HASH_START, source) >> 32) % BQ_COUNT(store->buckets)];
    for (stored_kernel *each = *bucket; each; each = each->next)
        if (strcmp(each->entry, source->entry) == 0 && strcmp(each->text, source->text) == 0)
            return each;

    size_t entry_bytes = strlen(source->entry) + 1;
    size_t text_bytes = strlen(source->text) + 1;
    stored_kernel *added = calloc(1, sizeof *added + entry_bytes + text_bytes);
    if (!added)
        return NULL;
    memcpy(added->entry, source->entry, entry_bytes);
    added->text = memcpy(added->entry + entry_bytes, source->text, text_bytes);
    added->next = *bucket;
    *bucket = added;
    return added;
}

/* With no `kernel`, this only fills the disk cache. */
static bq_status build(const bq_device *device, const bq_source_text *source, void **kernel)
{
    bq_binary binary;
    BQ_TRY(bq_cached_compile(device, source, &binary));
    bq_status status =
        kernel ? device->driver->kernel_load(device, &binary, source->entry, kernel) : BQ_OK;
    free(binary.bytes);
    return status;
}

static bq_status load_once(bq_kernel_store *store, const bq_device *device,
                           const bq_source_text *source, void **kernel)
{
    pthread_mutex_lock(&store->lock);
    stored_kernel *stored = find_or_add(store, source);
    bq_status status = stored ? BQ_OK : bq_no_memory();
    while (stored && stored->state == BUSY)
        pthread_cond_wait(&store->settled, &store->lock);
    if (stored && stored->state == ABSENT) {
        stored->state = BUSY;
        pthread_mutex_unlock(&store->lock);
        status = build(device, source, &stored->kernel);
        pthread_mutex_lock(&store->lock);
        stored->state = status == BQ_OK ? LOADED : ABSENT;
        pthread_cond_broadcast(&store->settled);
    }
    if (status == BQ_OK)
        *kernel = stored->kernel;
    pthread_mutex_unlock(&store->lock);
    return status;
}

bq_status bq_device_kernel(const bq_device *device, const char *entry, const char *text,
                           void **kernel)
{
    BQ_REQUIRE(kernel);
    *kernel = NULL;
    BQ_REQUIRE(device);
    BQ_REQUIRE(entry);
    BQ_REQUIRE(text);
    const bq_source_text source = { entry, (char *)text };
    if (device->offline)
        return build(device, &source, NULL);
    bq_context *context = bq_context_of(device);
    if (!context)
        return bq_fail(BQ_ERR_INPUT, "the device is not one that bq_context_device gave");
    return load_once(&context->kernels, device, &source, kernel);
}

typedef bq_status source_visitor(const bq_device *device, const bq_source_text *source,
                                 size_t index, void *result);

static bq_status visit_sources(const bq_site *site, const bq_plan *plan, source_visitor *visit,
                               void *result)
{
    bq_source_text sources[BQ_MAX_SOURCES] = { 0 };
    bq_problem form;
    bq_site own = bq_site_for(site, plan->family, &form);
    size_t count = plan->family->sources ? plan->family->sources(&own, &plan->params, sources) : 0;
    bq_status status = BQ_OK;
    for (size_t i = 0; i < count && i < BQ_MAX_SOURCES; i++) {
        if (status == BQ_OK)
            status = sources[i].text ? visit(site->device, &sources[i], i, result) : bq_no_memory();
        free(sources[i].text);
    }
    return status;
}

/* A family may assume that it is only asked for the sources of a legal plan. */
static bq_status check_and_visit(const bq_site *site, const bq_plan *plan, source_visitor *visit,
                                 void *result)
{
    BQ_REQUIRE(plan);
    BQ_REQUIRE(plan->family);
    bq_site ours;
    bq_problem problem;
    BQ_TRY(bq_site_read(site, &ours, &problem));
    const char *reason = bq_plan_why_not(&ours, plan);
    if (reason)
        return bq_fail(BQ_ERR_UNSUPPORTED, "%s: %s", plan->family->name, reason);
    return visit_sources(&ours, plan, visit, result);
}

static bq_status hash_one(const bq_device *device, const bq_source_text *source, size_t index,
                          void *result)
{
    (void)device;
    uint64_t *key = result;
    *key = hash_source(index ? *key : BQ_HASH_START, source) | 1;
    return BQ_OK;
}

static bq_status compile_one(const bq_device *device, const bq_source_text *source, size_t index,
                             void *result)
{
    (void)index;
    (void)result;
    return build(device, source, NULL);
}

static bq_status load_one(const bq_device *device, const bq_source_text *source, size_t index,
                          void *result)
{
    void *unheld;
    return bq_device_kernel(device, source->entry, source->text,
                            index < BQ_MAX_KERNELS ? (void **)result + index : &unheld);
}

bq_status bq_plan_kernel_key(const bq_site *site, const bq_plan *plan, uint64_t *key)
{
    BQ_REQUIRE(key);
    *key = 0;
    return check_and_visit(site, plan, hash_one, key);
}

bq_status bq_plan_compile(const bq_site *site, const bq_plan *plan)
{
    return check_and_visit(site, plan, compile_one, NULL);
}

bq_status bq_plan_load_kernels(const bq_site *site, const bq_plan *plan,
                               void *kernels[BQ_MAX_KERNELS])
{
    return visit_sources(site, plan, load_one, kernels);
}

typedef struct job {
    const bq_plan *plan;
    uint64_t key;
} job;

typedef struct queue {
    const bq_site *site;
    job *jobs;
    size_t count;
} queue;

static void load_job(void *argument, size_t index)
{
    const queue *work = argument;
    void *kernels[BQ_MAX_KERNELS];
    bq_plan_load_kernels(work->site, work->jobs[index].plan, kernels);
}

/* Plans that share their kernels make one job, so that no thread just waits for another. */
static void enqueue(queue *work, const bq_plan *plan)
{
    uint64_t key = 0;
    if (visit_sources(work->site, plan, hash_one, &key) != BQ_OK || !key)
        return;
    for (size_t i = 0; i < work->count; i++)
        if (work->jobs[i].key == key)
            return;
    work->jobs[work->count++] = (job){ plan, key };
}

void bq_plans_preload(const bq_site *site, const bq_plan *plans, size_t count)
{
    queue work = { .site = site, .jobs = count > 1 ? calloc(count, sizeof(job)) : NULL };
    for (size_t i = 0; work.jobs && i < count; i++)
        enqueue(&work, &plans[i]);
    if (work.count > 1)
        bq_fan_out(work.count, load_job, &work);
    free(work.jobs);
}
