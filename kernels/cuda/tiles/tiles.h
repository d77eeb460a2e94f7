/* What the inline families share on the host. */
#ifndef BQ_CUDA_TILES_H
#define BQ_CUDA_TILES_H

#include "code_hashes.h"
#include "cuda/records/records.h"
#include "cuda/tiles/arguments.h"

/*
 * The inline kernels also serve as the matmuls of experts. The site's problem then gives the form
 * of form.cuh: `grouped` is listed, `batched` is scattered too, and `gather` is direct. Its layout
 * may be this one, which is never registered, for records that were decoded beforehand.
 */
extern const bq_layout bq_cuda_operands;

static inline bool bq_cuda_is_routed(const bq_site *site)
{
    return site->problem->op != BQ_OP_DENSE;
}

static inline bool bq_cuda_is_direct(const bq_site *site)
{
    return site->problem->op == BQ_OP_GATHER;
}

static inline bool bq_cuda_is_listed(const bq_site *site)
{
    return bq_cuda_is_routed(site) && !bq_cuda_is_direct(site);
}

enum bq_cuda_gate bq_cuda_gate_of(const bq_problem *problem);
/* False for a stacked gate that ends inside a record, which no matmul kernel can pair with up. */
bool bq_cuda_can_fuse(const bq_problem *problem);
/* The part of bq_family.why_not that concerns the epilogue, for tiles of this many rows. */
const char *bq_cuda_why_not_form(const bq_problem *problem, int rows);

/* Of one expert. Gate and up are padded apart. */
int64_t bq_cuda_padded_rows(const bq_problem *problem);
double bq_cuda_weight_bytes(const bq_site *site);
int bq_cuda_stored_bytes(const bq_site *site); /* of one record */

/* A routed tile of up to `tokens` is as wide as the next multiple of this. */
int bq_cuda_width_step(int tokens);

/* bq_cuda_source, with the form's constants too. */
char *bq_cuda_form_source(const bq_site *site, const char *file, const char *definitions);

/* One launch of a matmul kernel. */
typedef struct bq_cuda_step {
    bq_cuda_product product;
    int64_t tokens; /* if routed, those of the most tiles that it can have, all full */
    void *workspace;
    bool dependent;        /* it may start before the previous kernel ends */
    bool early;            /* and that kernel writes neither its weights nor its routing */
    const float *x_scales; /* where x holds FP8 codes */
    int64_t scale_row_stride, scale_column_stride;
    /* Where a kernel that quantizes its results puts them. y may then be NULL. */
    unsigned char *y_codes;
    float *y_scales;
    int64_t y_codes_pitch, y_scale_column_stride;
} bq_cuda_step;

/* A routed step still wants its list and y_rows, or its slots. */
bq_cuda_step bq_cuda_step_of(const bq_site *site, const bq_call *call);

typedef bq_status bq_cuda_step_launch(const bq_instance *instance, const bq_cuda_step *step,
                                      bq_stream stream);
bq_cuda_step_launch bq_wgmma_launch_step, bq_mma_launch_step, bq_plain_launch_step;
extern const bq_family bq_cuda_wgmma, bq_cuda_mma, bq_cuda_plain;

/* Puts a line before a source, to define one of the macros that form.cuh and results.cuh list. */
bq_source_text bq_cuda_source_after(const char *line, bq_source_text source);

/* bq_family.declines for kernels that copy x in 16-byte cells and store y through output.cuh. */
const char *bq_cuda_tiles_decline(const bq_instance *instance, const bq_call *call);

/* align.c. Such a family has this source second, and these staging_bytes. */
bq_source_text bq_cuda_align_source(void);
size_t bq_cuda_staging_bytes(const bq_instance *instance, const bq_call *call);
/* Leaves the call with an aligned x, and with the rest of its workspace. */
bq_status bq_cuda_align_x(const bq_instance *instance, void *kernel, bq_call *call,
                          bq_stream stream);
bq_status bq_cuda_launch_aligned(const bq_instance *instance, bq_cuda_step_launch *launch,
                                 const bq_call *call, bq_stream stream);

/* Workspace in which this many blocks each hand over the sums of a tile, held by `warps` warps. */
size_t bq_cuda_exchange_bytes(int64_t blocks, int warps, int rows, int tokens);
bq_status bq_cuda_password(unsigned long long *password);

/* Instructions that decode a step: 8 weights a thread. */
double bq_cuda_decode_operations(const bq_problem *problem);

/* The larger of two times, rounded off as where a kernel meets both limits. Sharpness 1 adds them.
 */
double bq_cuda_soft_maximum(double a, double b, double sharpness);

#endif
