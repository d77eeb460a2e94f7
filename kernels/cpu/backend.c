/* The CPU back end. Its first layout is the usual one. */
#include "cpu/layer/layer.h"

extern const bq_family bq_cpu_embedding, bq_cpu_gradient, bq_cpu_gradient_blas, bq_cpu_bf16;
extern const bq_layout bq_cpu_bf16_layout;

/* Each dense family gets a cpu_layer family too. */
static const bq_family *const dense[] = { &bq_cpu_inline, &bq_cpu_portable, &bq_cpu_dequant,
                                          &bq_cpu_resident, &bq_cpu_affine };
static const bq_family *const others[] = { &bq_cpu_embedding, &bq_cpu_gradient,
                                           &bq_cpu_gradient_blas, &bq_cpu_bf16 };

void bq_cpu_register(bq_status (*add)(const bq_plugin *plugin))
{
    static bq_cpu_layer layers[BQ_COUNT(dense)];
    const bq_family *families[2 * BQ_COUNT(dense) + BQ_COUNT(others) + 1] = { 0 };
    memcpy(families + 2 * BQ_COUNT(dense), others, sizeof others);
    for (size_t i = 0; i < BQ_COUNT(dense); i++) {
        families[i] = dense[i];
        families[BQ_COUNT(dense) + i] = bq_cpu_layer_derive(dense[i], &layers[i]);
    }
    add(&(bq_plugin){ BQ_PLUGIN_VERSION, families,
                      (const bq_layout *const[]){ &bq_cpu_rows, &bq_cpu_resident_layout,
                                                  &bq_cpu_bf16_layout, NULL },
                      (const bq_driver *const[]){ &bq_cpu_driver, NULL } });
}
