/*
 * `bqtune worker`: the child's end. It answers one request at a time, until it is killed or its
 * parent goes. Its arguments are keys and values by turns, as child.c lists them.
 */
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/export/export.h"
#include "tuner/worker/harness.h"

enum { COMPILER_NICENESS = 10 };

typedef struct server {
    char **arguments;
    bq_harness harness;
    bq_context *offline;
    void *payload; /* of the reply; from malloc */
    size_t payload_bytes;
} server;

/* The next value of a key, from *place on; NULL after the last. */
static const char *next_value(char ***place, const char *key)
{
    for (char **pair = *place; pair[0] && pair[1]; pair += 2) {
        if (strcmp(pair[0], key) == 0) {
            *place = pair + 2;
            return pair[1];
        }
    }
    return NULL;
}

static const char *value_of(const server *self, const char *key)
{
    char **place = self->arguments;
    return next_value(&place, key);
}

/* Zeroed bytes at the end of the payload. What was there before may move. */
static void *extend(server *self, size_t bytes)
{
    char *grown = bq_obtained(realloc(self->payload, self->payload_bytes + bytes));
    self->payload = grown;
    self->payload_bytes += bytes;
    return memset(grown + self->payload_bytes - bytes, 0, bytes);
}

static void survey_one(server *self, const bq_driver *driver, int index, int count)
{
    bq_found_device *found = extend(self, sizeof *found);
    found->gpu = driver->gpu;
    snprintf(found->backend, sizeof found->backend, "%s", driver->name);
    if (count > 1 || (count == 1 && driver->gpu))
        snprintf(found->device, sizeof found->device, "%s:%d", driver->name, index);
    else
        snprintf(found->device, sizeof found->device, "%s", driver->name);
    bq_context *context = NULL;
    found->usable = count > 0 && bq_context_create(found->device, &context) == BQ_OK;
    if (found->usable)
        found->caps = bq_context_device(context)->caps;
    else
        snprintf(found->reason, sizeof found->reason, "%s", bq_last_error());
    bq_context_destroy(context);
}

static bq_status survey(server *self)
{
    const bq_driver *driver = NULL;
    for (size_t i = 0; (driver = bq_driver_at(i)); i++) {
        int count = 0;
        if (driver->count(&count) != BQ_OK)
            count = 0;
        else if (count == 0)
            bq_fail(BQ_ERR_NO_DEVICE, "it has no device");
        for (int index = 0; index < count || index == 0; index++)
            survey_one(self, driver, index, count);
    }
    return BQ_OK;
}

static bq_site site_on(const bq_context *context, const bq_request *request)
{
    const bq_device *device = bq_context_device(context);
    return (bq_site){ .device = device,
                      .problem = &request->problem,
                      .layout = bq_layout_find(request->layout),
                      .dependent_launch =
                          request->method.dependent_launch && device->caps.dependent_launch };
}

static bq_status compile(server *self)
{
    const bq_request *request = self->harness.request;
    if (!self->offline) {
        setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + COMPILER_NICENESS);
        BQ_TRY(bq_context_create_offline(&request->caps, &self->offline));
    }
    bq_plan plan;
    BQ_TRY(bq_plan_find(&request->plans[0], &plan));
    bq_site site = site_on(self->offline, request);
    bq_watchdog_set(self->harness.watchdog, BQ_STAGE_LOAD, request->compile_timeout_s);
    return bq_plan_compile(&site, &plan);
}

static bq_status describe_device(server *self)
{
    const bq_harness *harness = &self->harness;
    bq_opened *opened = extend(self, sizeof *opened);
    opened->caps = harness->device->caps;

    const bq_family *family = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++) {
        if (!family->library || strcmp(family->backend, harness->driver->name) != 0)
            continue;
        bq_library *library = extend(self, sizeof *library);
        ((bq_opened *)self->payload)->library_count++;
        const char *version = family->library();
        snprintf(library->family, sizeof library->family, "%s", family->name);
        snprintf(library->version, sizeof library->version, "%s", version ? version : "");
        library->missing = !version;
    }
    return BQ_OK;
}

static bq_status open_device(server *self)
{
    bq_harness *harness = &self->harness;
    const char *device = value_of(self, "device");
    BQ_TRY(bq_context_create(device ? device : "auto", &harness->context));
    harness->device = bq_context_device(harness->context);
    harness->driver = harness->device->driver;
    bq_place(harness->context);
    if (value_of(self, "table"))
        BQ_TRY(bq_context_load_table(harness->context, value_of(self, "table")));
    if (value_of(self, "database"))
        BQ_TRY(bq_export_to_context(value_of(self, "database"),
                                    bq_method_name(harness->request->method), harness->context));
    char **place = self->arguments;
    for (const char *name; (name = next_value(&place, "exclude"));)
        if (bq_family_find(name))
            BQ_TRY(bq_context_exclude_family(harness->context, bq_family_find(name)));
    BQ_TRY(harness->driver->stream_create(harness->device, &harness->stream));
    BQ_TRY(harness->driver->event_create(harness->device, &harness->start));
    BQ_TRY(harness->driver->event_create(harness->device, &harness->end));
    bq_monitor_start(harness);
    return describe_device(self);
}

static bq_status list_candidates(server *self)
{
    const bq_request *request = self->harness.request;
    bq_site site = site_on(self->harness.context, request);
    bq_plan plan;
    bq_candidate *candidates = NULL;
    size_t count = 0;
    BQ_TRY(bq_plan_find(&request->plans[0], &plan));
    BQ_TRY(bq_plan_candidates(&site, plan.family, request->tokens, &candidates, &count));
    self->payload = candidates;
    self->payload_bytes = count * sizeof *candidates;
    return BQ_OK;
}

static bq_status find_default(server *self)
{
    bq_site site = site_on(self->harness.context, self->harness.request);
    bq_plan plan;
    BQ_TRY(bq_plan_default(&site, self->harness.request->tokens, &plan));
    bq_named_plan *named = extend(self, sizeof *named);
    *named = bq_plan_name(&plan);
    return BQ_OK;
}

static bq_status sense(server *self)
{
    bq_vitals *vitals = extend(self, sizeof *vitals);
    return self->harness.driver->sense ? self->harness.driver->sense(self->harness.device, vitals)
                                       : BQ_OK;
}

static bq_status measure(server *self)
{
    bq_finding *results = extend(self, self->harness.request->plan_count * sizeof *results);
    return self->harness.request->kind == BQ_REQUEST_LINEUPS
               ? bq_race_lineups(&self->harness, results)
               : bq_measure(&self->harness, results);
}

static bq_status load_plugins(const server *self)
{
    char **place = self->arguments;
    for (const char *path; (path = next_value(&place, "plugin"));)
        BQ_TRY(bq_plugin_load(path));
    return BQ_OK;
}

static bool answer(server *self, const bq_request *request, bool first)
{
    static bq_status (*const handlers[])(server * self) = {
        [BQ_REQUEST_SURVEY] = survey,        [BQ_REQUEST_COMPILE] = compile,
        [BQ_REQUEST_OPEN] = open_device,     [BQ_REQUEST_CANDIDATES] = list_candidates,
        [BQ_REQUEST_DEFAULT] = find_default, [BQ_REQUEST_SCREEN] = measure,
        [BQ_REQUEST_RACE] = measure,         [BQ_REQUEST_TIME] = measure,
        [BQ_REQUEST_SENSE] = sense,          [BQ_REQUEST_LINEUPS] = measure,
    };
    bq_reply reply = { 0 };
    self->harness.request = request;
    self->harness.reply = &reply;
    bq_status status = first ? load_plugins(self) : BQ_OK;
    reply.status = status == BQ_OK ? handlers[request->kind](self) : status;
    if (reply.status == BQ_OK)
        reply.payload_bytes = self->payload_bytes;
    else
        snprintf(reply.message, sizeof reply.message, "%s", bq_last_error());
    if (reply.status == BQ_ERR_DEVICE && reply.fault == BQ_OUTCOME_OK)
        reply.fault = BQ_OUTCOME_CRASH;

    bool sent = bq_wire_send(BQ_SOCKET_FILE, &reply, sizeof reply) &&
                bq_wire_send(BQ_SOCKET_FILE, self->payload, reply.payload_bytes);
    free(self->payload);
    self->payload = NULL;
    self->payload_bytes = 0;
    self->harness.reply = NULL;
    return sent;
}

/* A signal on the parent's death would already come when the thread that spawned us ends. */
static void *outlive_nobody(void *unused)
{
    (void)unused;
    struct pollfd socket = { .fd = BQ_SOCKET_FILE, .events = POLLRDHUP };
    while (poll(&socket, 1, -1) <= 0)
        continue;
    _exit(BQ_EXIT_DONE);
}

int bq_worker_main(int argc, char **argv)
{
    (void)argc;
    static server self;
    static bq_request request;
    self.arguments = argv + 1;
    self.harness.watchdog =
        mmap(NULL, sizeof(bq_watchdog), PROT_READ | PROT_WRITE, MAP_SHARED, BQ_WATCHDOG_FILE, 0);
    if (self.harness.watchdog == MAP_FAILED)
        return bq_cli_exit(bq_fail(BQ_ERR_INPUT, "a worker can only be started by bqtune itself"));
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, outlive_nobody, NULL) != 0)
        return bq_cli_exit(bq_fail(BQ_ERR_MEMORY, "a worker could not start a thread"));
    prctl(PR_SET_NAME, "bqtune");
    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
    unsetenv("BQ_MISS_LOG");
    unsetenv("BQ_TABLE");

    for (bool first = true; bq_wire_receive(BQ_SOCKET_FILE, &request, sizeof request);
         first = false)
        if (!answer(&self, &request, first))
            break;
    _exit(BQ_EXIT_DONE);
}
