/* What threads.c offers an emulator of AMD's GPUs. */
#ifndef BQ_TESTS_CUDA_WAVES_H
#define BQ_TESTS_CUDA_WAVES_H

/* emulator_with_warp, for 32 or 64 lanes. */
void emulator_with_lanes(unsigned lanes, void *mine, void (*act)(void **lanes));

/*
 * If set, each wave of this many lanes runs until it must wait for another, which shows a missing
 * barrier. Odd blocks start with their last wave. There are no clusters then.
 */
extern unsigned emulator_racing_lanes;

#endif
