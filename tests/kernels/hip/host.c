/* What needs no ROCm: a card's sensors, and libbq's declarations against AMD's headers. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "hip/driver/driver.h"
#include "tests/support/support.h"

static bq_vitals vitals_of(const char *files)
{
    bq_vitals vitals;
    const char *script = "rm -rf hwmon; mkdir -p hwmon/hwmon7; cd hwmon/hwmon7; "
                         "for file in $0; do echo ${file#*=} >${file%=*}; done";
    expect_exit(RUN("sh", "-c", script, files), 0);
    bq_hip_read_vitals(".", &vitals);
    return vitals;
}

/* The units are those of the kernel's documentation of amdgpu: hertz, millidegrees, microwatts. */
static void test_vitals(void **state)
{
    bq_vitals instinct =
        vitals_of("freq1_input=2100000000 freq2_input=1300000000 temp2_input=61000 "
                  "temp2_crit=100000 power1_input=745000000 power1_cap=750000000");
    assert_true(instinct.clock_mhz == 2100 && instinct.memory_clock_mhz == 1300);
    assert_true(instinct.celsius == 61 && instinct.watts == 745);
    assert_true(instinct.power_capped && !instinct.throttled);

    bq_vitals radeon = vitals_of("temp1_input=80000 temp1_crit=100000 temp2_input=110000 "
                                 "temp2_crit=110000 power1_average=200000000 power1_cap=339000000");
    assert_true(radeon.celsius == 110 && radeon.watts == 200);
    assert_true(radeon.throttled && !radeon.power_capped);

    bq_vitals hidden = vitals_of("");
    assert_true(hidden.clock_mhz == 0 && !hidden.throttled && !hidden.power_capped);
}

/* The clocks and widths are those that HIP reports, and the bandwidths the data sheets'. */
static void test_bandwidth(void **state)
{
    static const struct {
        const char *card, *target;
        double clock_mhz, bus_bits, gb_per_s;
    } cards[] = {
        { "MI300X", "gfx942", 1300, 8192, 5325 },    { "MI325X", "gfx942", 1500, 8192, 6000 },
        { "RX 7900 XT", "gfx1100", 1249, 320, 800 }, { "RX 9070 XT", "gfx1201", 1258, 256, 640 },
        { "8060S", "gfx1151", 1000, 256, 256 },
    };
    for (size_t i = 0; i < BQ_COUNT(cards); i++) {
        bq_caps caps = BQ_INIT(bq_caps);
        snprintf(caps.target, sizeof caps.target, "%s", cards[i].target);
        assert_true(bq_hip_complete_caps(&caps, cards[i].clock_mhz * cards[i].bus_bits / 8));
        double share = caps.bytes_per_us / 1e3 / cards[i].gb_per_s;
        if (!(share > 0.8 && share < 0.9))
            fail_msg("%s has %.2f of its bandwidth", cards[i].card, share);
    }
}

/* Triton, which `./dev python` installs, carries ROCm 7's headers. */
static void test_declarations(void **state)
{
    const char *rocm = getenv("ROCM_PATH");
    glob_t found;
    if (glob(text_format("{%s,/opt/rocm," BQ_SOURCE_DIR
                         "/python/.venv/lib/*/site-packages/triton/backends/amd}/include/hip",
                         rocm ? rocm : "/opt/rocm"),
             GLOB_BRACE, NULL, &found)) {
        print_message("skipped: HIP's headers are not installed\n");
        skip();
    }
    const char *headers = text_format("%s/..", found.gl_pathv[0]);
    globfree(&found);
    expect_exit(RUN("cc", "-fsyntax-only", "-w", "-I" BQ_SOURCE_DIR "/kernels", "-isystem", headers,
                    "-idirafter", BQ_BINARY_DIR "/rocm/include", "-xc",
                    BQ_SOURCE_DIR "/tests/kernels/hip/abi.h"),
                0);
}

int main(void)
{
    const struct CMUnitTest tests[] = { FOLDER_TEST(test_vitals), cmocka_unit_test(test_bandwidth),
                                        FOLDER_TEST(test_declarations) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
