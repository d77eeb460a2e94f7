/*
 * libfake.so: GPUs named fake:0, fake:1 and so on, whose answers are real and whose times are
 * scripted. Their clock is virtual, so a timing takes no time. Keep problems small, such as n 64
 * and k 64; times do not depend on the problem.
 *
 * The variable BQ_FAKE holds settings, as in "devices=2 noise=0.02 faults=wrong,crash":
 *
 *     devices=N         1 by default
 *     name= driver= compiler= library= code=
 *                       the device's name, and versions; `code` is that of fake_inline alone
 *     noise=F seed=N    each sample is off by up to this fraction
 *     drift=F           everything slows by this fraction in each virtual second
 *     sag=F             a power limit: after 0.1 s of calls they slow by this fraction. Rests take
 *                       real time, and each makes up for as long a load, of 0.4 s at most
 *     ramp_us=T         a process starts at half speed, and reaches full speed after this long
 *     throttle=N        every Nth sample takes three times as long, and is reported as throttled
 *     capped=1 others=N what the vitals say of the power cap and of other processes
 *     shared=PATH       another process uses the device for as long as this file exists
 *     untried=1         the device is untried, so that fake_inline needs a table
 *     neighbours=1      dependent launch is worth what fake_neighbour_us says, and not 1 us
 *     clash=N           fake_inline with this split faults if it starts early after a call
 *     tie=1             every plan takes the same time
 *     faults=A,B        makes the families fake_A and fake_B legal; faults.h lists the names
 *     native=F          makes fake_native legal, estimated at F times its time, and fake_emulated
 *                       too; fake_inline then declines a bias
 *     swapped=FAMILY    that family quantizes activations where it should not, and the reverse
 *     stray=TILE        fake_inline with that tile flips one low bit, against its order of
 * summation lost=PATH         the device is lost for as long as this file exists lose_after=N a
 * process creates that file when it binds its Nth plan log=PATH          gets "bind DEVICE PID
 * FAMILY PARAMS FORMAT N K" for each plan bound, and "compile PID TEXT" for each kernel compiled
 *     bind_ms=T compile_ms=T     real time that each of those takes
 *     reference=device|wrong     the device has a reference of its own, right or wrong
 *
 * A call takes the time below, except: half of it on the same weights as the call
 * before, 3 us more outside a graph, and 1 us less under dependent launch.
 */
#ifndef BQ_TESTS_FAKE_H
#define BQ_TESTS_FAKE_H

#include <stdint.h>

/*
 * fake_inline: tile 8 to 128, split 1, 2 or 4, stages 2 to 4. A staircase in tokens. Its estimate
 * knows only the tile, so the default has split 1 and stages 2; split 2 and stages 3 are best.
 */
static inline double fake_inline_us(int tile, int split, int stages, int64_t tokens)
{
    int64_t steps = (tokens + tile - 1) / tile;
    return (4 + (double)steps * (1 + tile / 16.0)) * (split == 2 ? 1 : 1.05 + 0.05 * split) *
           (stages == 3 ? 1 : 1.08);
}

/*
 * What dependent launch adds to a call of fake_inline. It loses, unless the kernel before is
 * fake_inline's with 2 stages, which leave it room; and then it gains most with a split of 4.
 * `stages_before` is 0 for any other kernel.
 */
static inline double fake_neighbour_us(int stages_before, int split)
{
    return stages_before == 0 ? 1 : stages_before > 2 ? 0.5 : split == 4 ? -4 : -2;
}

/* fake_dequant: algorithm 0 to 2, of which 1 is best. It overtakes fake_inline past 512 tokens. */
static inline double fake_dequant_us(int algorithm, int64_t tokens)
{
    return (22 + 0.04 * (double)tokens) * (algorithm == 1 ? 1 : 1.1);
}

/* fake_plain, the last resort, and fake_resident, the yardstick. Neither has an axis. */
static inline double fake_plain_us(int64_t tokens)
{
    return 20 + (double)tokens;
}

static inline double fake_resident_us(int64_t tokens)
{
    return 10 + 0.04 * (double)tokens;
}

/*
 * fake_native quantizes activations: stages 2 to 4, of which 3 is best. It overtakes all the above
 * past 192 tokens. It shares fake_both.1 with them, and has fake_codes.1 to itself. fake_emulated
 * is faster than any, so that offering it would show.
 */
static inline double fake_native_us(int stages, int64_t tokens)
{
    return (20 + 0.005 * (double)tokens) * (stages == 3 ? 1 : 1.1);
}

/*
 * fake_batched takes as long as its one axis says, and logs "call WEIGHTS IDS" at each launch. It
 * knows no epilogue and no skipped id.
 */

/* A faulty family would beat all of these, but its estimate keeps it from being the default. */
#define FAKE_FAULTY_US 2.0
#define FAKE_TIE_US 10.0
#define FAKE_OTHER_US 2.0 /* of a kernel that is no family's */

#endif
