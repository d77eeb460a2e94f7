/*
 * The codes of cuda_row_records.1, which serves weight-only kernels and FP8 tensor cores from one
 * copy. All else in it is as in cuda_records.1, but for has_scales_first in records.cuh.
 *
 * A record's codes are 64 rows of 64 bytes under wgmma's 64-byte swizzle, so a plain copy makes
 * them an FP8 operand. Cell t of a row has the 16 codes that thread t of four needs for a 16-bit
 * operand, in their order: columns 8 c + 2 t + e, at byte 2 c + e. A sum does not mind that order,
 * provided that x has it too, which the quantizer sees to.
 */
#pragma once /* included by codes.cuh */

/*
 * Even rows lie in one half of the banks. So every other four threads are `flipped`: they load
 * their odd row first. In BF16 that only changes which operand a prmt reads.
 */
struct RowCodes : Fp8Codes {
    bool flipped;

    static DEVICE bool flips(u32 thread)
    {
        return thread / 4 % 2;
    }

    static DEVICE int offset(u32 thread)
    {
        return thread / 4 * 128 + flips(thread) * 64 + (thread ^ thread / 4) % 4 * 16;
    }

    static DEVICE RowCodes load(const u8 *mine, u32 thread)
    {
        const u8 *second = mine + (flips(thread) ? -64 : 64);
        return { { {}, { *(const uint4 *)mine, *(const uint4 *)second } }, flips(thread) };
    }

    template <class Type> DEVICE void spread(int step, u32 (&a)[4]) const
    {
        u32 first = component(words[0], step), second = component(words[1], step);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            bool later = flipped != i % 2;
            a[i] = Type::is_f16 ? spread_half<Type>(later ? second : first, i / 2)
                                : widen_either(first, second, later, i / 2) << 4 & BF16_BITS;
        }
    }

    static DEVICE void store(u8 *record, u32 thread, int step, const u32 (&pairs)[4])
    {
        for (int i = 0; i < 4; i++) {
            u8 *cell = record + (offset(thread) & ~64) + i % 2 * 64;
            ((u16 *)cell)[2 * step + i / 2] = pairs[i] | pairs[i] >> 8;
        }
    }
};
