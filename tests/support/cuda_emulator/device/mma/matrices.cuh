/* Stands in for the kernels' file of this name. */
#pragma once
#include "target/numbers.cuh"

DEVICE void load_matrices(u32 (&b)[4], u32 row)
{
    emulator_load_matrices(b, row);
}
