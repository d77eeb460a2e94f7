/*
 * Scales that F16 multipliers do not reach; see records/scales.cuh. Each main loop looks for them
 * in every stage, and takes such a stage by a slower path, 32 columns at a time.
 */
#pragma once
#include "tiles/tiles.cuh"

constexpr bool LIFTS = Activation::is_f16 && !DECODED && (IS_MX || FORMAT == FP8_BLOCK);

/* Both are for a whole warp. Blocks of zeros look far too, so the survey has the last word. */
DEVICE bool looks_far(u32 far)
{
    return LIFTS && __any_sync(~0u, far);
}

DEVICE bool has_far(const u8 *tail)
{
    return __any_sync(~0u, spread_of(tail) != BQ_GPU_CLOSE);
}

/* The powers of two by which the sums of a thread's two rows now stand raised. */
struct Lifts {
    float2 now = { 1, 1 };

    /* Calls scale(factors) if the sums must change. */
    template <class Scale> DEVICE void change(float2 wanted, Scale scale)
    {
        auto over = [](float a, float b) {
            return __uint_as_float(__float_as_uint(a) - __float_as_uint(b) + (127 << 23));
        };
        if (__any_sync(~0u, wanted.x != now.x || wanted.y != now.y))
            scale(float2{ over(wanted.x, now.x), over(wanted.y, now.y) });
        now = wanted;
    }

    /* For sums in the chunks of output.cuh. */
    template <int COUNT> DEVICE void change_chunks(float2 wanted, float *sums)
    {
        change(wanted, [&](float2 by) {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                sums[i] *= i % 4 < 2 ? by.x : by.y;
        });
    }
};
