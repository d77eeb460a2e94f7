/* ldmatrix, which the mma and FP8 kernels share. */
#pragma once
#include "target/numbers.cuh"

/* Four matrices of 8 x 8. Each lane names one row of 16 bytes. */
DEVICE void load_matrices(u32 (&b)[4], u32 row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                 : "r"(row));
}
