/*
 * Clocks, heat and other users, from NVML. Drivers add and retire its functions, so each is
 * optional, and one that is missing costs only its own reading.
 */
#include <stdio.h>

#include "cuda/driver/driver.h"

typedef struct temperature {
    unsigned version, sensor;
    int celsius;
} temperature;

int nvmlInit_v2(void);
int nvmlSystemGetDriverVersion(char *version, unsigned bytes);
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, void **monitor);
int nvmlDeviceGetHandleByUUID(const char *uuid, void **monitor);
int nvmlDeviceGetMigMode(void *monitor, unsigned *current, unsigned *pending);
int nvmlDeviceGetClockInfo(void *monitor, int clock, unsigned *mhz);
int nvmlDeviceGetTemperatureV(void *monitor, temperature *reading);
int nvmlDeviceGetTemperature(void *monitor, int sensor, unsigned *celsius);
int nvmlDeviceGetPowerUsage(void *monitor, unsigned *milliwatts);
int nvmlDeviceGetCurrentClocksEventReasons(void *monitor, unsigned long long *reasons);
int nvmlDeviceGetCurrentClocksThrottleReasons(void *monitor, unsigned long long *reasons);
int nvmlDeviceGetComputeRunningProcesses_v3(void *monitor, unsigned *count, void *processes);

// clang-format off
#define FUNCTIONS(X) \
    X(nvmlInit_v2) X(nvmlSystemGetDriverVersion) X(nvmlDeviceGetHandleByPciBusId_v2) \
    X(nvmlDeviceGetHandleByUUID) X(nvmlDeviceGetMigMode) X(nvmlDeviceGetClockInfo) \
    X(nvmlDeviceGetTemperatureV) X(nvmlDeviceGetTemperature) X(nvmlDeviceGetPowerUsage) \
    X(nvmlDeviceGetCurrentClocksEventReasons) X(nvmlDeviceGetCurrentClocksThrottleReasons) \
    X(nvmlDeviceGetComputeRunningProcesses_v3)
// clang-format on

/* Whether the function exists and succeeds. */
#define ASK(function, ...) (nvml.function && nvml.function(__VA_ARGS__) == 0)

enum { CLOCK_SM = 1, CLOCK_MEMORY = 2, SENSOR_GPU = 0, VERSION_1 = 1 << 24 };
enum { POWER_CAP = 0x4, SLOWDOWN = 0x8, THERMAL = 0x20 | 0x40, POWER_BRAKE = 0x80 };

static struct {
    FUNCTIONS(BQ_FUNCTION_MEMBER)
} nvml;
static bool usable;

static void start(void)
{
    static const char *const names[] = { FUNCTIONS(BQ_FUNCTION_NAME) NULL };
    char reason[BQ_REASON_BYTES];
    bq_open_library("", "libnvidia-ml.so.1", names, &nvml, reason);
    usable = nvml.nvmlInit_v2 && nvml.nvmlInit_v2() == 0;
}

/* Under MIG, the UUID that CUDA gives is the instance's. */
static void *find_instance(CUdevice handle)
{
    CUuuid uuid = { 0 };
    char name[48] = "MIG";
    void *instance = NULL;
    bq_cuda.cuDeviceGetUuid_v2(&uuid, handle);
    for (int i = 0, used = 3; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        used += snprintf(name + used, sizeof name - used, "%s%02x", starts_group ? "-" : "",
                         (unsigned char)uuid.bytes[i]);
    }
    return ASK(nvmlDeviceGetHandleByUUID, name, &instance) ? instance : NULL;
}

bq_cuda_monitors bq_cuda_monitor(CUdevice handle, bq_caps *caps)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    char version[80];
    void *card = NULL;
    unsigned divided = 0, pending;
    if (usable && ASK(nvmlSystemGetDriverVersion, version, sizeof version))
        snprintf(caps->driver, sizeof caps->driver, "%.31s", version);
    if (!usable || !ASK(nvmlDeviceGetHandleByPciBusId_v2, caps->bus, &card))
        return (bq_cuda_monitors){ 0 };
    bool mig = ASK(nvmlDeviceGetMigMode, card, &divided, &pending) && divided;
    return (bq_cuda_monitors){ card, mig ? find_instance(handle) : card };
}

static double celsius_of(void *card)
{
    temperature reading = { sizeof reading | VERSION_1, SENSOR_GPU, 0 };
    unsigned celsius;
    if (ASK(nvmlDeviceGetTemperatureV, card, &reading))
        return reading.celsius;
    return ASK(nvmlDeviceGetTemperature, card, SENSOR_GPU, &celsius) ? celsius : 0;
}

static void read_card(void *card, bq_vitals *vitals)
{
    unsigned value;
    unsigned long long reasons;
    vitals->clock_mhz = ASK(nvmlDeviceGetClockInfo, card, CLOCK_SM, &value) ? value : 0;
    vitals->memory_clock_mhz = ASK(nvmlDeviceGetClockInfo, card, CLOCK_MEMORY, &value) ? value : 0;
    vitals->watts = ASK(nvmlDeviceGetPowerUsage, card, &value) ? value / 1e3 : 0;
    vitals->celsius = celsius_of(card);
    if (ASK(nvmlDeviceGetCurrentClocksEventReasons, card, &reasons) ||
        ASK(nvmlDeviceGetCurrentClocksThrottleReasons, card, &reasons)) {
        vitals->throttled = reasons & (SLOWDOWN | THERMAL | POWER_BRAKE);
        vitals->power_capped = reasons & POWER_CAP;
    }
}

bq_status bq_cuda_sense(const bq_device *device, bq_vitals *vitals)
{
    bq_cuda_monitors monitors = ((const bq_cuda_card *)device->state)->monitors;
    unsigned processes = 0;
    *vitals = (bq_vitals){ 0 };
    if (monitors.card)
        read_card(monitors.card, vitals);
    /* With no room for the list, it fails and gives the count. */
    if (monitors.instance && nvml.nvmlDeviceGetComputeRunningProcesses_v3)
        nvml.nvmlDeviceGetComputeRunningProcesses_v3(monitors.instance, &processes, NULL);
    vitals->other_processes = processes > 1 ? (int)processes - 1 : 0;
    return BQ_OK;
}
