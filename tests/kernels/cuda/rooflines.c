/* Each card's roofline against its data sheet, from what the driver reports of it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "bq_plans.h"
#include "cuda/driver/driver.h"

#include <cmocka.h>

/* Dense BF16 with sums in FP32. No card holds less than two thirds of that, or much more. */
static void test_arithmetic_is_near_the_data_sheet(void **state)
{
    static const struct {
        const char *name;
        int arch, units, clock_mhz;
        double tflops;
    } cards[] = {
        { "NVIDIA A100-SXM4-80GB", 80, 108, 1410, 312 },
        { "NVIDIA A30", 80, 56, 1440, 165 },
        { "NVIDIA A40", 86, 84, 1740, 149.7 },
        { "NVIDIA GeForce RTX 3090", 86, 82, 1695, 71 },
        { "Orin", 87, 16, 1300, 43 },
        { "NVIDIA L4", 89, 58, 2040, 121 },
        { "NVIDIA L20", 89, 92, 2520, 119.5 },
        { "NVIDIA L40", 89, 142, 2490, 181 },
        { "NVIDIA L40S", 89, 142, 2520, 362 },
        { "NVIDIA GeForce RTX 4090", 89, 128, 2520, 165.2 },
        { "NVIDIA H20", 90, 78, 1980, 148 },
        { "NVIDIA H20-3e", 90, 78, 1980, 148 },
        { "NVIDIA H100 PCIe", 90, 114, 1755, 756 },
        { "NVIDIA H200", 90, 132, 1980, 989 },
        { "NVIDIA B200", 100, 148, 1965, 2250 },
        { "NVIDIA Thor", 110, 20, 1575, 258 },
        { "NVIDIA GeForce RTX 5090", 120, 170, 2407, 209.5 },
        { "NVIDIA RTX PRO 6000 Blackwell Server Edition", 120, 188, 2430, 468 },
        { "NVIDIA GB10", 121, 48, 2418, 125 },
    };
    for (size_t i = 0; i < BQ_COUNT(cards); i++) {
        bq_caps caps = BQ_INIT(bq_caps, .arch = cards[i].arch, .units = cards[i].units,
                               .clock_mhz = cards[i].clock_mhz);
        snprintf(caps.name, sizeof caps.name, "%s", cards[i].name);
        bq_cuda_set_roofline(&caps, 0);
        double share = caps.flops_per_us / 1e6 / cards[i].tflops;
        double mma_tflops = bq_cuda_mma_rate(&caps) * caps.units * caps.clock_mhz / 1e6;
        if (!(share > 0.67 && share < 1.02 && mma_tflops < 1.1 * cards[i].tflops))
            fail_msg("%s: %.2f of the data sheet's rate, and %.0f TFLOP/s with mma.sync",
                     cards[i].name, share, mma_tflops);
    }
}

static void test_every_architecture_can_be_compiled_for(void **state)
{
    static const int archs[] = { 80, 86, 87, 89, 90, 100, 103, 110, 120, 121 };
    for (size_t i = 0; i < BQ_COUNT(archs); i++) {
        char target[16];
        bq_caps caps = BQ_INIT(bq_caps);
        snprintf(target, sizeof target, "sm_%d", archs[i]);
        assert_int_equal(bq_caps_of_target(target, &caps), BQ_OK);
        assert_int_equal(caps.arch, archs[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_arithmetic_is_near_the_data_sheet),
        cmocka_unit_test(test_every_architecture_can_be_compiled_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
