/*
 * The drivers, layouts and families of this process: the built-in back ends, then plug-ins in the
 * order they were added. Lists only grow, and a slot is written before the count that reveals it,
 * so readers take no lock.
 */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "base/processors.h"
#include "runtime/runtime.h"

typedef bq_status adder(const bq_plugin *plugin);
void bq_cuda_register(adder *add), bq_hip_register(adder *add), bq_cpu_register(adder *add);

typedef struct list {
    const char *kind;
    const void *items[BQ_MAX_REGISTERED];
    const char *names[BQ_MAX_REGISTERED];
    atomic_size_t count;
    size_t staged; /* the count once the plug-in being added is accepted */
} list;

static list drivers = { .kind = "driver" };
static list layouts = { .kind = "layout" };
static list families = { .kind = "family" };
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t started = PTHREAD_ONCE_INIT;

static bq_status stage(list *into, const void *item, const char *name)
{
    for (size_t i = 0; i < into->staged; i++) {
        if (into->items[i] == item)
            return BQ_OK;
        if (strcmp(into->names[i], name) == 0)
            return bq_fail(BQ_ERR_INPUT, "there is already a %s named %s", into->kind, name);
    }
    if (into->staged == BQ_MAX_REGISTERED)
        return bq_fail(BQ_ERR_UNSUPPORTED, "no room for %s %s: the limit is %d", into->kind, name,
                       BQ_MAX_REGISTERED);
    into->items[into->staged] = item;
    into->names[into->staged++] = name;
    return BQ_OK;
}

static bq_status stage_plugin(const bq_plugin *plugin)
{
    for (const bq_driver *const *driver = plugin->drivers; driver && *driver; driver++)
        BQ_TRY(stage(&drivers, *driver, (*driver)->name));
    for (const bq_layout *const *layout = plugin->layouts; layout && *layout; layout++)
        BQ_TRY(stage(&layouts, *layout, (*layout)->name));
    for (const bq_family *const *family = plugin->families; family && *family; family++)
        BQ_TRY(stage(&families, *family, (*family)->name));
    return BQ_OK;
}

/* All of a plug-in is added, or none of it. */
static bq_status add(const bq_plugin *plugin)
{
    list *const lists[] = { &drivers, &layouts, &families };
    pthread_mutex_lock(&adding);
    bq_status status = stage_plugin(plugin);
    for (size_t i = 0; i < BQ_COUNT(lists); i++) {
        if (status == BQ_OK)
            lists[i]->count = lists[i]->staged;
        else
            lists[i]->staged = lists[i]->count;
    }
    pthread_mutex_unlock(&adding);
    return status;
}

static void add_backends(void)
{
#ifdef BQ_HAVE_CUDA
    bq_cuda_register(add);
#endif
#ifdef BQ_HAVE_HIP
    bq_hip_register(add);
#endif
    bq_cpu_register(add);
}

static size_t count_of(const list *from)
{
    pthread_once(&started, add_backends);
    return from->count;
}

static const void *item_at(const list *from, size_t index)
{
    return index < count_of(from) ? from->items[index] : NULL;
}

static const void *item_named(const list *from, const char *name)
{
    size_t count = name ? count_of(from) : 0;
    for (size_t i = 0; i < count; i++)
        if (strcmp(from->names[i], name) == 0)
            return from->items[i];
    return NULL;
}

const bq_driver *bq_driver_at(size_t index)
{
    return item_at(&drivers, index);
}

const bq_layout *bq_layout_at(size_t index)
{
    return item_at(&layouts, index);
}

const bq_family *bq_family_at(size_t index)
{
    return item_at(&families, index);
}

const bq_driver *bq_driver_find(const char *name)
{
    return item_named(&drivers, name);
}

const bq_layout *bq_layout_find(const char *name)
{
    return item_named(&layouts, name);
}

const bq_family *bq_family_find(const char *name)
{
    return item_named(&families, name);
}

size_t bq_family_count(void)
{
    return count_of(&families);
}

bq_status bq_plugin_add(const bq_plugin *plugin)
{
    BQ_REQUIRE(plugin);
    BQ_TRY(bq_plugin_check(plugin));
    pthread_once(&started, add_backends);
    return add(plugin);
}

bq_status bq_plugin_load(const char *path)
{
    BQ_REQUIRE(path);
    cpu_set_t before;
    bq_unpin(&before);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    bq_repin(&before);
    if (!library)
        return bq_fail(BQ_ERR_INPUT, "loading plug-in %s: %s", path, dlerror());
    const bq_plugin *plugin = dlsym(library, "bq_plugin_entry");
    bq_status status = plugin ? bq_plugin_add(plugin)
                              : bq_fail(BQ_ERR_INPUT, "it does not export bq_plugin_entry");
    if (status != BQ_OK)
        dlclose(library);
    return bq_wrap(status, "loading plug-in %s", path);
}
