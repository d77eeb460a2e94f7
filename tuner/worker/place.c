/*
 * Where a worker runs. A GPU's worker keeps to the processors beside its card, and the scheduler
 * picks among them, so that it can dodge a busy one. The CPU's threads get a processor each, whole
 * cores first. Placing only steadies timings, so where the system forbids it nothing is said.
 */
#include <ctype.h>
#include <hwloc.h>
#include <hwloc/linux.h>
#include <limits.h>
#include <sched.h>

#include "tuner/worker/harness.h"

static void stay_beside(hwloc_topology_t topology, hwloc_const_cpuset_t allowed,
                        const char *pci_folder, const char *bus)
{
    /* Drivers write the domain with four digits or eight; the kernel uses four. */
    char *rest = NULL;
    unsigned long domain = strtoul(bus, &rest, 16);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%04lx%s/local_cpus", pci_folder, domain, rest);
    for (char *letter = path + strnlen(pci_folder, sizeof path - 1); *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);

    hwloc_cpuset_t near = hwloc_bitmap_alloc();
    if (near && hwloc_linux_read_path_as_cpumask(path, near) == 0 &&
        hwloc_bitmap_and(near, near, allowed) == 0 && hwloc_bitmap_weight(near) > 1)
        hwloc_set_cpubind(topology, near, HWLOC_CPUBIND_PROCESS);
    hwloc_bitmap_free(near);
}

static void pin_threads(hwloc_topology_t topology, hwloc_const_cpuset_t allowed,
                        const bq_device *device)
{
    /* So that a thread's rank in its core counts only those that may be used. */
    if (hwloc_topology_restrict(topology, allowed, 0) != 0)
        return;
    int processors[CPU_SETSIZE];
    size_t count = 0;
    for (unsigned rank = 0, found = 1; found; rank++) {
        found = 0;
        hwloc_obj_t unit = NULL;
        while ((unit = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, unit))) {
            if ((unit->parent->type == HWLOC_OBJ_CORE ? unit->sibling_rank : 0) != rank)
                continue;
            found++;
            if (count < BQ_COUNT(processors))
                processors[count++] = (int)unit->os_index;
        }
    }
    device->driver->pin(device, processors, count);
}

void bq_place_device(const bq_device *device, const char *pci_folder)
{
    hwloc_topology_t topology = NULL;
    if ((!device->driver->pin && !device->caps.bus[0]) || hwloc_topology_init(&topology) != 0)
        return;
    /* That component would visit every processor, to learn about caches. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    if (allowed && hwloc_topology_load(topology) == 0 &&
        hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0) {
        if (device->driver->pin)
            pin_threads(topology, allowed, device);
        else
            stay_beside(topology, allowed, pci_folder, device->caps.bus);
    }
    hwloc_bitmap_free(allowed);
    hwloc_topology_destroy(topology);
}

void bq_place(bq_context *context)
{
    bq_place_device(bq_context_device(context), "/sys/bus/pci/devices");
}
