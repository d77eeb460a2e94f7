/*
 * The HIP back end's registry. Faster families come first, so the cost model can skip the rest.
 * The layout and the families that need no matrix instruction are CUDA's. So every family gets its
 * name, back end and layout here.
 */
#include <stdio.h>

#include "code_hashes.h"
#include "cuda/emulated/emulated.h"
#include "cuda/records/records.h"
#include "hip/driver/driver.h"

#define RECORDS "hip_records.1"

extern const bq_family bq_hip_matrix, bq_hip_dequant, bq_hip_direct_matrix, bq_hip_experts_matrix,
    bq_hip_experts_dequant;
extern const bq_family bq_cuda_plain, bq_cuda_experts_plain, bq_cuda_embedding, bq_cuda_affine;
extern bq_family bq_hip_emulated_matrix;

static const struct {
    const char *name;
    const bq_family *family;
} listed[] = {
    { "hip_matrix", &bq_hip_matrix },
    { "hip_plain", &bq_cuda_plain },
    { "hip_dequant", &bq_hip_dequant },
    { "hip_direct_matrix", &bq_hip_direct_matrix },
    { "hip_experts_matrix", &bq_hip_experts_matrix },
    { "hip_experts_plain", &bq_cuda_experts_plain },
    { "hip_experts_dequant", &bq_hip_experts_dequant },
    { "hip_embedding", &bq_cuda_embedding },
    { "hip_affine", &bq_cuda_affine },
    { "hip_emulated_matrix", &bq_hip_emulated_matrix },
    { "hip_emulated_plain", &bq_cuda_emulated_plain },
};

static const bq_family *family_for_hip(size_t index)
{
    static const char *const layouts[] = { RECORDS, NULL };
    static bq_family families[BQ_COUNT(listed)];
    static char codes[BQ_COUNT(listed)][96];
    bq_family *family = &families[index];
    *family = *listed[index].family;
    snprintf(codes[index], sizeof codes[index], BQ_CODE "%s", family->code);
    family->name = listed[index].name;
    family->backend = "hip";
    family->layouts = layouts;
    family->code = codes[index];
    return family;
}

bq_status bq_hip_register(bq_status (*add)(const bq_plugin *plugin))
{
    static bq_layout records;
    records = bq_cuda_records;
    records.name = RECORDS;
    records.backend = "hip";
    const bq_family *families[BQ_COUNT(listed) + 1] = { NULL };
    for (size_t i = 0; i < BQ_COUNT(listed); i++)
        families[i] = family_for_hip(i);
    return add(&(bq_plugin){
        .version = BQ_PLUGIN_VERSION,
        .families = families,
        .layouts = (const bq_layout *const[]){ &records, NULL },
        .drivers = (const bq_driver *const[]){ &bq_hip_driver, NULL },
    });
}
