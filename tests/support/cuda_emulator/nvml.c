/*
 * A mock of NVML, for a privileged caller. The card has five processes. With EMULATED_MIG they are
 * those of all its instances, and two of them are in ours.
 */
#include <stdio.h>
#include <string.h>

#include "emulator.h"

enum { INVALID = 2, NOT_FOUND = 6, NO_ROOM = 7, THERMAL_SLOWDOWN = 0x40, CELSIUS = 61 };

static unsigned card = 5, instance = 2; /* a handle points at its count of processes */

int nvmlInit_v2(void)
{
    return 0;
}

int nvmlSystemGetDriverVersion(char *version, unsigned bytes)
{
    return snprintf(version, bytes, "580.65.06") < 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, unsigned **handle)
{
    *handle = &card;
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, unsigned **handle)
{
    *handle = &instance;
    return strcmp(uuid, "MIG-00112233-4455-6677-8899-aabbccddeeff") ? NOT_FOUND : 0;
}

int nvmlDeviceGetMigMode(unsigned *handle, unsigned *current, unsigned *pending)
{
    *current = *pending = emulator_setting("EMULATED_MIG", 0);
    return 0;
}

int nvmlDeviceGetClockInfo(unsigned *handle, int clock, unsigned *mhz)
{
    *mhz = 1500;
    return handle == &card ? 0 : INVALID;
}

int nvmlDeviceGetComputeRunningProcesses_v3(unsigned *handle, unsigned *count, void *processes)
{
    *count = *handle;
    return NO_ROOM;
}

#ifdef LATER
int nvmlDeviceGetTemperatureV(unsigned *handle, unsigned reading[3])
{
    reading[2] = CELSIUS;
    return reading[0] == (12 | 1 << 24) ? 0 : INVALID;
}

int nvmlDeviceGetCurrentClocksEventReasons(unsigned *handle, unsigned long long *reasons)
#else
int nvmlDeviceGetTemperature(unsigned *handle, int sensor, unsigned *celsius)
{
    *celsius = CELSIUS;
    return 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(unsigned *handle, unsigned long long *reasons)
#endif
{
    *reasons = THERMAL_SLOWDOWN;
    return 0;
}
