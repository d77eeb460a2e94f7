/* Work on an emulated stream. */
#ifndef BQ_TESTS_CUDA_STREAMS_H
#define BQ_TESTS_CUDA_STREAMS_H

#include <cuda.h>

/* Calls `run` on the data now or, while the stream is captured, on a copy at each replay. */
CUresult emulator_enqueue(CUstream stream, void (*run)(void *data), void *data, size_t bytes);

#endif
