/* cvt. Its first type is the result's. Directed rounding is the host's, set by ptx_run_directed. */
#include "beliefs.h"
#include "machine.h"
#include "numbers.h"

static inline void extend(ptx_type type, u64 values[LANES])
{
    u64 mask = ~(u64)0 >> (64 - type.bits), sign = (u64)(type.kind == SIGNED) << (type.bits - 1);
    EACH_LANE (lane)
        values[lane] = ((values[lane] & mask) ^ sign) - sign;
}

void ptx_get_extended(const ptx_warp *warp, const ptx_operand *from, ptx_type type,
                      u64 values[restrict LANES])
{
    const u32 *words = narrow(warp, from);
    const u64 *doubles = wide(warp, from);
    if (from->wide)
        EACH_LANE (lane)
            values[lane] = doubles[lane];
    else
        EACH_LANE (lane)
            values[lane] = words[lane];
    extend(type, values);
}

void ptx_put_extended(const ptx_warp *warp, const ptx_operand *to, ptx_type type, u64 values[LANES])
{
    extend(type, values);
    if (to->wide) {
        put_wide(warp, to, values);
        return;
    }
    u32 words[LANES];
    EACH_LANE (lane)
        words[lane] = values[lane];
    put_narrow(warp, to, words);
}

static void between_integers(ptx_warp *warp, const ptx_instruction *in)
{
    u64 values[LANES];
    ptx_get_extended(warp, &in->operands[1], in->types[1], values);
    ptx_put_extended(warp, &in->operands[0], in->types[0], values);
}

static void get_reals(const ptx_warp *warp, const ptx_instruction *in, double values[LANES])
{
    ptx_kind kind = in->types[1].kind;
    const u32 *words = narrow(warp, &in->operands[1]);
    u64 whole[LANES];
    if (kind == F64) {
        memcpy(values, wide(warp, &in->operands[1]), LANES * sizeof *values);
    } else if (kind == F32) {
        EACH_LANE (lane)
            values[lane] = in->flags & FTZ ? flushed(as_float(words[lane])) : as_float(words[lane]);
    } else if (kind == F16 || kind == BF16) {
        small_float format = format_of(kind);
        EACH_LANE (lane)
            values[lane] = decode_small(format, words[lane]);
    } else {
        ptx_get_extended(warp, &in->operands[1], in->types[1], whole);
        EACH_LANE (lane)
            values[lane] = kind == SIGNED ? (double)(s64)whole[lane] : (double)whole[lane];
    }
}

/* The variant says to round to a whole number first. */
static void to_real(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_kind kind = in->types[0].kind;
    double values[LANES];
    u32 words[LANES];
    get_reals(warp, in, values);
    if (in->variant)
        EACH_LANE (lane)
            values[lane] = nearbyint(values[lane]);
    if (in->flags & SAT)
        EACH_LANE (lane)
            values[lane] = values[lane] > 1 ? 1 : values[lane] > 0 ? values[lane] : 0;
    if (kind == F64) {
        put_wide(warp, &in->operands[0], values);
        return;
    }
    if (kind == F32) {
        EACH_LANE (lane)
            words[lane] = as_bits((float)values[lane]);
    } else {
        small_float format = format_of(kind);
        EACH_LANE (lane)
            words[lane] = encode_small(format, narrow_to_odd(values[lane]), in->flags & SATFINITE);
    }
    put_narrow(warp, &in->operands[0], words);
}

/* It saturates, and NaN is 0. */
static void to_integer(ptx_warp *warp, const ptx_instruction *in)
{
    bool is_signed = in->types[0].kind == SIGNED;
    u64 most = ~(u64)0 >> (64 - in->types[0].bits + is_signed), results[LANES];
    double values[LANES], above = ldexp(1, in->types[0].bits - is_signed),
                          least = is_signed ? -above : 0;
    get_reals(warp, in, values);
    EACH_LANE (lane) {
        double whole = isnan(values[lane]) ? 0 : fmax(nearbyint(values[lane]), least);
        results[lane] = whole >= above ? most : whole < 0 ? (u64)(s64)whole : (u64)whole;
    }
    ptx_put_extended(warp, &in->operands[0], in->types[0], results);
}

/* From a pair, or from two floats of which the first becomes the upper half. */
static void to_pair(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_type to = in->types[0], from = in->types[1];
    small_float target = format_of(to.kind), source = format_of(from.pair ? from.kind : F16);
    bool saturate = in->flags & SATFINITE;
    u32 results[LANES] = { 0 };
    for (u32 half = 0; half < 2; half++) {
        const u32 *words = narrow(warp, &in->operands[from.pair ? 1 : 2 - half]);
        u32 shift = (half ^ (ptx_planted == PAIR_LOW_FIRST && to.kind == E2M1)) * to.bits / 2;
        u32 skipped =
            (half ^ (ptx_planted == HIGH_NIBBLE_FIRST && from.kind == E2M1)) * from.bits / 2;
        if (from.pair)
            EACH_LANE (lane)
                results[lane] |=
                    encode_small(target, decode_small(source, words[lane] >> skipped), saturate)
                    << shift;
        else
            EACH_LANE (lane)
                results[lane] |= encode_small(target, as_float(words[lane]), saturate) << shift;
    }
    put_narrow(warp, &in->operands[0], results);
}

#define WHOLE "u8|u16|u32|u64|s8|s16|s32|s64"
#define REAL "f16|bf16|f32|f64"
#define TINY "e4m3x2|e5m2x2|e2m1x2"

const ptx_form ptx_conversion_forms[] = {
    { "cvt." WHOLE "." WHOLE, "", "ds", between_integers },
    { "cvt.f32|f64." REAL "|" WHOLE, "rn|rz|rm|rp|sat", "ds", to_real },
    { "cvt.f64.f32", "ftz", "ds", to_real },
    { "cvt.f16|bf16." REAL "|" WHOLE, "rn|satfinite", "ds", to_real },
    { "cvt.rni|rzi|rmi|rpi." REAL "." REAL, "ftz", "ds", to_real, true },
    { "cvt.rni|rzi|rmi|rpi." WHOLE "." REAL, "ftz|sat", "ds", to_integer },
    { "cvt.rn.f16x2|bf16x2.f32", "satfinite", "dss", to_pair },
    { "cvt.rn.satfinite." TINY ".f32", "", "dss", to_pair },
    { "cvt.rn.satfinite." TINY ".f16x2", "", "ds", to_pair },
    { "cvt.rn.f16x2|bf16x2." TINY, "", "ds", to_pair },
    { 0 },
};
