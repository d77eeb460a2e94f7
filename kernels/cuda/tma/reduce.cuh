/*
 * Adding up a tile whose K is divided among warpgroups and the blocks of a cluster. Each part owns
 * SHARE chunks of 8 tokens. The others send theirs to its inbox, and it adds them in part order.
 */
#pragma once
#include "fragments/output.cuh"
#include "tma/stages.cuh"

constexpr int CHUNKS = TOKENS / 8, SHARE = (CHUNKS + PARTS - 1) / PARTS;

DEVICE u32 landed(int group) /* barrier: a warpgroup's inbox is complete */
{
    return address(512 + 8 * group);
}

DEVICE void expect_parts(int group, int part)
{
    barrier_expect(landed(group), max(0, min(SHARE, CHUNKS - part * SHARE)) * (PARTS - 1) * 2048);
}

/*
 * Calls visit(owner, chunk) for the chunks that this part owns, or else for all the others. As a
 * loop over owners, the compiler would index the sums by part, and move them to local memory.
 */
template <int OWNER = 0, class Visit> DEVICE void for_chunks(int part, bool owned, Visit visit)
{
    if ((OWNER == part) == owned)
#pragma unroll
        for (int chunk = OWNER * SHARE; chunk < min((OWNER + 1) * SHARE, CHUNKS); chunk++)
            visit(OWNER, chunk);
    if constexpr ((OWNER + 1) * SHARE < CHUNKS)
        for_chunks<OWNER + 1>(part, owned, visit);
}

/* `lane` is the address of the thread's 16 bytes in the first chunk of shared memory. */
DEVICE void reduce(int group, int part, u32 lane, float (&sums)[TOKENS / 2])
{
    auto group_of = [&](int owner) { return group - group % K_GROUPS + owner % K_GROUPS; };
    auto place = [&](int from, int owner, int chunk) {
        return lane + 1024 + group_of(owner) * INBOX_BYTES +
               ((from - (from > owner)) * SHARE + chunk % SHARE) * 2048;
    };
    auto own = [&](int chunk) {
        const float *four = sums + 4 * chunk;
        return float4{ four[0], four[1], four[2], four[3] };
    };
    for_chunks(part, false, [&](int owner, int chunk) {
        if (SPLIT > 1)
            send(in_block(place(part, owner, 0), owner / K_GROUPS) + chunk % SHARE * 2048,
                 own(chunk), in_block(landed(group_of(owner)), owner / K_GROUPS));
        else
            *(float4 *)pointer(place(part, owner, chunk)) = own(chunk);
    });
    if (SPLIT > 1)
        barrier_wait<true>(landed(group), 0);
    else
        sync_threads(GROUPS * 128);
    for_chunks(part, true, [&](int owner, int chunk) {
        float4 total;
#pragma unroll
        for (int from = 0; from < PARTS; from++) {
            float4 v =
                from == owner ? own(chunk) : *(const float4 *)pointer(place(from, owner, chunk));
            total = from ? float4{ total.x + v.x, total.y + v.y, total.z + v.z, total.w + v.w } : v;
        }
        float *out = sums + 4 * chunk;
        out[0] = total.x, out[1] = total.y, out[2] = total.z, out[3] = total.w;
    });
}
