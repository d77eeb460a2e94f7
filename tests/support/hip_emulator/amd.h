/*
 * An emulated AMD GPU, for testing the real kernels and host code where there is no card. One
 * library stands in for ROCm 7's runtime, hipRTC, comgr and rocBLAS, over the memory, streams and
 * fibres of tests/support/cuda_emulator. EMULATED_GFX names its target.
 *
 * It says nothing about speed, the memory model, or the code that AMD's compiler makes.
 */
#ifndef BQ_TESTS_HIP_AMD_H
#define BQ_TESTS_HIP_AMD_H

#include "emulator.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "waves.h"

/* runtime.c */
const char *emulator_target(void);
void emulator_require_opened_device(void);

/* matrix.c: D = A B + D on a tile of 16 x 16, for a wave. Each lane brings `count` of A and of B.
 */
typedef enum emulator_element { EMULATOR_BF16, EMULATOR_F16, EMULATOR_F32 } emulator_element;
typedef enum emulator_unit {
    EMULATOR_MFMA,
    EMULATOR_FLUSHING_MFMA, /* gfx90a's, which takes 16-bit subnormals for zero */
    EMULATOR_WMMA_11,
    EMULATOR_WMMA_12,
} emulator_unit;

void emulator_matrix(emulator_unit unit, emulator_element element, int count, const void *a,
                     const void *b, float *d);

#ifdef __cplusplus
}
#endif

#endif
