/*
 * Products of one row and one token that other libraries have got wrong. All of a row's codes,
 * scales and inputs are alike.
 */
#ifndef TESTS_FORMAT_KNOWN_H
#define TESTS_FORMAT_KNOWN_H

#include "check.h"

enum { KNOWN_MOST_K = 32 };

static const struct known_product {
    const char *name;
    bq_format format;
    bq_dtype dtype;
    int k;
    uint8_t codes, scales;
    float tensor_scale, x, want;
} known_products[] = {
    { "the tensor scale comes before the cast to F16", BQ_FORMAT_NVFP4, BQ_DTYPE_F16, 32, 0x77,
      0x7e, 0x1p-12f, 256, 5376 },
    { "a subnormal E4M3 scale is kept", BQ_FORMAT_NVFP4, BQ_DTYPE_BF16, 16, 0x22, 0x01, 1, 1,
      0x1p-5f },
    { "the E8M0 byte 0 is not zero", BQ_FORMAT_MXFP8, BQ_DTYPE_BF16, 32, 0x78, 0, 1, 0x1p112f,
      0.25f },
    { "nor with FP4 codes", BQ_FORMAT_MXFP4, BQ_DTYPE_F32, 32, 0x11, 0, 1, 0x1p112f, 0x1p-11f },
    { "an E8M0 byte is an exponent", BQ_FORMAT_MXFP8, BQ_DTYPE_F32, 32, 0x38, 127, 1, 1, 32 },
    { "a weight may exceed a float", BQ_FORMAT_MXFP8, BQ_DTYPE_F32, 32, 0x78, 254, 1, 0x1p-120f,
      0x1p20f },
};

static inline bq_tensor known_operands(const struct known_product *known, uint32_t x[KNOWN_MOST_K])
{
    bq_tensor tensor = new_tensor(known->format, 1, known->k);
    memset(tensor.codes, known->codes, bq_codes_bytes(known->format, 1, known->k));
    memset(tensor.scales, known->scales, bq_scales_bytes(known->format, 1, known->k));
    tensor.tensor_scale = known->tensor_scale;
    for (int i = 0; i < known->k; i++)
        bq_from_floats(known->dtype, &known->x, (char *)x + i * bq_dtype_bytes(known->dtype), 1);
    return tensor;
}

#endif
