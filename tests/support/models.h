/*
 * Writes small checkpoints for tests, from a line of text for each tensor:
 *
 *     "w.weight F8_E4M3 [2,32] 0x38 0xb8; w.weight_scale F32 [] 0.5"
 *
 * The values repeat until the tensor is full. They are numbers for BF16, F16 and F32, and bytes for
 * any other type. With none, floats are random and bytes are 0. In configs, ' stands for ".
 */
#ifndef BQ_TESTS_CHECKPOINT_MODELS_H
#define BQ_TESTS_CHECKPOINT_MODELS_H

#include <stdio.h>

#include "bq_checkpoint.h"
#include "tests/support/check.h"
#include "tests/support/support.h"

#define SETTINGS(members) "{'quantization_config': {" members "}}"
#define FP8_BLOCKS "'quant_method': 'fp8', 'weight_block_size': [128, 128]"

void write_json(const char *path, const char *text);
void write_tensors(const char *path, const char *tensors);
/* A header as it stands, and so many bytes of data. */
void write_header(const char *path, const char *header, size_t data_bytes);
/* Makes the folder, with config.json and model.safetensors unless either is NULL. */
const char *write_model(const char *folder, const char *config, const char *tensors);

bq_checkpoint *open_model(const char *path);
const bq_module *module_of(const bq_checkpoint *checkpoint, const char *name);
/* "nvfp4", "bf16" or "affine4_g64". */
const char *scheme_text(const bq_scheme *scheme);
/* Every matrix of a module, and a float array's elements. The caller frees them. */
float *decode_all(const bq_module *module);
float *floats_of(const bq_checkpoint *checkpoint, const char *name);
double relative_error(const float *got, const float *want, int64_t count);

/* One module "w" in each dialect, and the first and last two of its weights. */
typedef struct sample {
    const char *name, *config, *tensors, *scheme;
    int64_t matrices, n, k;
    float ends[4];
} sample;

extern const sample samples[];
extern const size_t sample_count;

#endif
