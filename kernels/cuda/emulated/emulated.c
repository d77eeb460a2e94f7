/*
 * Values are decoded to the activation type, which in bf16 and f32 costs one more rounding. F16
 * lacks the range: a quantized value can round past its largest, and a small one loses bits. So f16
 * is decoded to floats, as plain/floats.h describes.
 */
#include "cuda/emulated/emulated.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/plain/floats.h"
#include "cuda/quantize/quantize.h"

enum { QUANTIZER, FLOATS }; /* the places of their kernels; the matmul's come last */
enum { ALIGNMENT = 256 };

static const bq_axis quantizer_axis[] = { BQ_CUDA_QUANTIZER_AXIS };

/* The two halves of a plan. The instance points at the problem, so this is never copied. */
typedef struct halves {
    const bq_family *family;
    bq_problem problem;
    bq_instance matmul;
    bq_cuda_quantizer quantizer;
    bool widens, narrows; /* the quantizer writes floats; and the matmul takes F16 */
} halves;

static size_t matmul_place(const halves *own)
{
    return FLOATS + (own->narrows ? BQ_FLOATS_KERNELS : 0);
}

static const char *why_not_floats(const halves *own)
{
    return own->widens && own->family->strategy == BQ_STRATEGY_DEQUANT
               ? "f16 lacks the range for quantized values"
               : NULL;
}

static void split(const bq_family *matmul, const bq_site *site, const bq_params *params,
                  halves *own)
{
    *own = (halves){ matmul, *site->problem, .matmul = { *site, *params } };
    int32_t *runs = &own->matmul.params.values[own->family->axis_count];
    own->quantizer = bq_cuda_quantizer_of(site->problem, BQ_CUDA_WRITES_VALUES, *runs);
    own->widens = own->problem.activation == BQ_DTYPE_F16;
    own->narrows = own->widens && bq_floats_narrows(matmul);
    if (own->widens)
        own->quantizer.decoded = BQ_DTYPE_F32;
    *runs = 0;
    own->problem.quantize_activations = false;
    own->problem.scaling = BQ_SCALING_DYNAMIC;
    own->matmul.site.problem = &own->problem;
}

const char *bq_emulated_why_not(const bq_family *matmul, const bq_site *site,
                                const bq_params *params)
{
    halves own;
    split(matmul, site, params, &own);
    const char *reason = why_not_floats(&own);
    return reason ? reason : own.family->why_not(&own.matmul.site, &own.matmul.params);
}

double bq_emulated_estimate_us(const bq_family *matmul, const bq_site *site,
                               const bq_params *params, int64_t tokens)
{
    halves own;
    split(matmul, site, params, &own);
    return bq_cuda_quantizer_us(&site->device->caps, &own.quantizer, tokens, own.problem.k) +
           (own.narrows ? bq_floats_us(site, (double)tokens) : 0) +
           own.family->estimate_us(&own.matmul.site, &own.matmul.params, tokens);
}

/* Passes on the matmul's proposals, with each value of the quantizer's axis that suits. */
typedef struct relay {
    bq_proposals inner;
    bq_proposals *outer;
    const halves *own;
} relay;

static void pass_on(bq_proposals *inner, const bq_params *params)
{
    relay *self = (relay *)inner;
    bq_params whole = *params;
    const halves *own = self->own;
    bq_cuda_quantizer quantizer = own->quantizer;
    for (size_t i = 0; i < quantizer_axis->count; i++) {
        whole.values[own->family->axis_count] = quantizer.runs = quantizer_axis->values[i];
        if (bq_cuda_quantizer_suits(&own->matmul.site.device->caps, &quantizer, inner->tokens,
                                    own->problem.k))
            self->outer->add(self->outer, &whole);
    }
    inner->to_beat_us = self->outer->to_beat_us;
}

void bq_emulated_propose(const bq_family *matmul, const bq_site *site, bq_proposals *proposals)
{
    halves own;
    split(matmul, site, &(bq_params){ 0 }, &own);
    relay through = { { proposals->tokens, proposals->to_beat_us, pass_on }, proposals, &own };
    if (!why_not_floats(&own))
        own.family->propose(&own.matmul.site, &through.inner);
}

size_t bq_emulated_sources(const bq_family *matmul, const bq_site *site, const bq_params *params,
                           bq_source_text texts[BQ_MAX_KERNELS])
{
    halves own;
    split(matmul, site, params, &own);
    bq_source_text theirs[BQ_MAX_KERNELS];
    size_t count = own.family->sources(&own.matmul.site, &own.matmul.params, theirs);
    if (own.widens)
        theirs[0] = bq_floats_matmul_source(matmul, theirs[0]);
    memcpy(texts + matmul_place(&own), theirs, count * sizeof *theirs);
    for (int i = 0; own.narrows && i < BQ_FLOATS_KERNELS; i++)
        texts[FLOATS + i] = bq_floats_source(&own.matmul.site, i);
    texts[QUANTIZER] = bq_cuda_quantizer_source(&own.quantizer);
    return matmul_place(&own) + count;
}

bq_status bq_emulated_load(const bq_family *matmul, bq_instance *instance)
{
    halves *own = malloc(sizeof *own);
    if (!own)
        return bq_fail(BQ_ERR_MEMORY, "out of memory");
    split(matmul, &instance->site, &instance->params, own);
    for (size_t i = matmul_place(own); i < BQ_MAX_KERNELS; i++)
        own->matmul.kernels[i - matmul_place(own)] = instance->kernels[i];
    bq_status status = own->family->load ? own->family->load(&own->matmul) : BQ_OK;
    if (status == BQ_OK)
        instance->state = own;
    else
        free(own);
    return status;
}

static void unload(bq_instance *instance)
{
    halves *own = instance->state;
    if (own->family->unload)
        own->family->unload(&own->matmul);
    free(own);
}

static int64_t pitch_of(const halves *own)
{
    return bq_round_up(own->problem.k, 64) * (int64_t)bq_dtype_bytes(own->quantizer.decoded);
}

/* The decoded x comes first, then its narrowed copy, and then the matmul's own workspace. */
static size_t decoded_bytes(const halves *own, int64_t tokens)
{
    return bq_round_up(tokens * pitch_of(own), ALIGNMENT);
}

static size_t x_bytes(const halves *own, int64_t tokens)
{
    return decoded_bytes(own, tokens) +
           (own->narrows ? bq_floats_bytes(&own->problem, tokens, tokens) : 0);
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    const halves *own = instance->state;
    const bq_family *family = own->family;
    return x_bytes(own, tokens) +
           (family->workspace_bytes ? family->workspace_bytes(&own->matmul, tokens) : 0);
}

static bq_call matmul_call(const halves *own, const bq_call *call)
{
    bq_call inner = *call;
    size_t taken = x_bytes(own, call->tokens);
    inner.x = call->workspace;
    inner.x_stride = pitch_of(own) / (int64_t)bq_dtype_bytes(own->problem.activation);
    inner.workspace = call->workspace ? (char *)call->workspace + taken : NULL;
    inner.workspace_bytes -= taken;
    return inner;
}

static const char *declines(const bq_instance *instance, const bq_call *call)
{
    const halves *own = instance->state;
    bq_call inner = matmul_call(own, call);
    return own->family->declines(&own->matmul, &inner);
}

static bq_status multiply_floats(const bq_instance *instance, bq_call inner, bq_stream stream)
{
    const halves *own = instance->state;
    const bq_site *site = &own->matmul.site;
    void *const *kernels = instance->kernels + FLOATS;
    bq_cuda_step step = bq_cuda_step_of(site, &inner);
    bq_cuda_floats floats = bq_floats_of(
        &step.product, (char *)inner.x + decoded_bytes(own, inner.tokens), inner.tokens, 1);
    inner.x = floats.narrow_x;
    inner.x_stride = floats.narrow_pitch / 2;
    inner.x_scales = floats.scales;
    BQ_TRY(bq_floats_launch(site, kernels, BQ_FLOATS_NARROW, &floats, stream));
    BQ_TRY(own->family->launch(&own->matmul, &inner, stream));
    return bq_floats_launch(site, kernels, BQ_FLOATS_REDO, &floats, stream);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const halves *own = instance->state;
    const bq_site *site = &instance->site;
    bq_activations x = bq_call_activations(site->problem, call);
    bq_cuda_quantizing job = bq_cuda_quantizing_of(&x);
    job.out = call->workspace;
    job.out_pitch = pitch_of(own);
    BQ_TRY(bq_cuda_quantize(site->device, instance->kernels[QUANTIZER], &own->quantizer, &job,
                            site->dependent_launch, stream));
    bq_call inner = matmul_call(own, call);
    return own->narrows ? multiply_floats(instance, inner, stream)
                        : own->family->launch(&own->matmul, &inner, stream);
}

void bq_emulated_inherit(const bq_family *matmul, bq_emulated_storage *storage, bq_family *family)
{
    memcpy(storage->axes, matmul->axes, matmul->axis_count * sizeof(bq_axis));
    storage->axes[matmul->axis_count] = quantizer_axis[0];
    snprintf(storage->code, sizeof storage->code, "%s" BQ_CODE, matmul->code);
    family->backend = matmul->backend;
    family->strategy = matmul->strategy;
    family->layouts = matmul->layouts;
    family->axes = storage->axes;
    family->axis_count = matmul->axis_count + 1;
    family->code = storage->code;
    family->defaults = matmul->defaults;
    family->last_resort = matmul->last_resort;
    family->launch = launch;
    family->library = matmul->library;
    family->carried_over = matmul->carried_over;
    family->propose = matmul->propose ? family->propose : NULL;
    family->unload = unload;
    family->workspace_bytes = workspace_bytes;
    family->declines = matmul->declines ? declines : NULL;
    family->runs = BQ_RUNS_PLAIN | BQ_RUNS_QUANTIZED_ONLY | (matmul->runs & BQ_RUNS_DENSE_EPILOGUE);
}
