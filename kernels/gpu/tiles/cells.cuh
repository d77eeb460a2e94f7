/* Reading a row of x that is not aligned, 16 bytes at a time. */
#pragma once
#include "target/numbers.cuh"

/* The row is `length` u16 long, and zeros follow it. */
DEVICE uint4 gather_cell(const u8 *row, u32 cell, u32 length)
{
    const u16 *from = (const u16 *)row + 8 * cell;
    u32 words[4] = {};
#pragma unroll
    for (u32 i = 0; i < 8; i++)
        words[i / 2] |= (u32)(8 * cell + i < length ? from[i] : 0) << i % 2 * 16;
    return { words[0], words[1], words[2], words[3] };
}
