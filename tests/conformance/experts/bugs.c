/* Failures that other projects' expert kernels have had, each at its smallest input. */
#include "conformance.h"

static void number_the_tensor_scales(layer *weights)
{
    for (size_t i = 0; i < weights->count; i++) {
        memset(weights->tensors[i]->codes, bq_e2m1_encode(1) * 0x11, 8);
        memset(weights->tensors[i]->scales, bq_e4m3_encode(1), 1);
        weights->tensors[i]->tensor_scale = (float)(i + 1);
    }
}

/* NVIDIA/TensorRT-LLM#14199. Gate and up come to 16 and 32, and in the second expert 48 and 64. */
static void check_tensor_scales(const example *self, const layer *weights, entrant *entrants)
{
    bq_args args = random_args(weights, self->tokens);
    args.ids = (const int32_t[]){ 0, 1 };
    for (int i = 0; i < 2 * 16; i++)
        ((uint16_t *)args.x)[i] = bq_bf16_encode(1);
    const bq_answer *answers = answers_to(weights, &args);
    for (entrant *who = entrants; who->op; who++) {
        const float *y = check_call(weights, who, &args, answers, 0xff);
        assert_true(!y || (y[0] == 16 * 16 * 32 && y[1] == 48 * 48 * 64));
    }
}

/* ml-explore/mlx#3887 and #3856 */
static void check_sorted_rows(const example *self, const layer *weights, entrant *entrants)
{
    bq_args args = random_args(weights, self->tokens);
    for (int64_t i = 0; i < args.tokens; i++)
        ((int32_t *)args.ids)[i] = (int32_t)(i * weights->sizes.experts / args.tokens);
    check_entrants(weights, entrants, &args, 0xff);
    args.sorted = true;
    check_entrants(weights, entrants, &args, 0xff);
}

/* AMD-AGI/Primus-Turbo#425 */
static void check_empty_experts(const example *self, const layer *weights, entrant *entrants)
{
    static const int32_t offsets[][4] = { { 0, 32, 32, 64 }, { 0, 0, 0, 0 } };
    bq_args args = random_args(weights, self->tokens);
    for (size_t i = 0; i < BQ_COUNT(offsets); i++) {
        args.offsets = offsets[i];
        check_entrants(weights, entrants, &args, 0xff);
    }
}

/* vllm-project/vllm#38148: 0x7f is NaN as a scale. */
static void check_stale_bytes(const example *self, const layer *weights, entrant *entrants)
{
    bq_args args = random_args(weights, self->tokens);
    check_entrants(weights, entrants, &args, 0x7f);
}

enum { SLOTS = 64, HIDDEN = 16, TOP_K = 2 };

/* flashinfer-ai/flashinfer#3057. A graph's padding rows hold NaN, whether routed or not. */
static void check_padding_rows(const example *self, const layer *weights, entrant *entrants)
{
    bq_args routed = random_args(weights, self->tokens), skipped = routed, alone = routed;
    memset((uint16_t *)routed.x + HIDDEN, 0xff, (SLOTS - 1) * HIDDEN * sizeof(uint16_t));
    memset((float *)routed.routing_weights + TOP_K, 0xff, (SLOTS - 1) * TOP_K * sizeof(float));
    int32_t ids[SLOTS * TOP_K];
    memset(ids, 0xff, sizeof ids);
    skipped.ids = memcpy(ids, routed.ids, TOP_K * sizeof *ids);
    alone.tokens = 1;
    const bq_answer *answers = answers_to(weights, &alone);
    for (entrant *who = entrants; who->op; who++) {
        const float *live = check_call(weights, who, &alone, answers, 0xff);
        if (!live)
            continue;
        const float *y = run_call(weights, who->op, &skipped, 0xff);
        expect_same_bits(weights, who, y, live, 1);
        for (int i = HIDDEN; i < SLOTS * HIDDEN; i++)
            assert_true(y[i] == 0);
        check_outputs(weights, who->op, run_call(weights, who->op, &routed, 0xff), answers, 1,
                      &who->tally);
    }
}

enum { VAST_EXPERTS = 129 };

static void repeat_the_first_expert(layer *weights)
{
    const bq_tensor **parts = scratch(VAST_EXPERTS, sizeof(bq_tensor *));
    for (int i = 0; i < VAST_EXPERTS; i++)
        parts[i] = weights->parts[i == VAST_EXPERTS - 1];
    weights->parts = parts;
    weights->count = weights->sizes.experts = weights->problem.experts = VAST_EXPERTS;
}

/* flashinfer-ai/flashinfer#2642. The last expert's weights start past 2^31 bytes. */
static void check_last_expert(const example *self, const layer *weights, entrant *entrants)
{
    bq_args args = random_args(weights, self->tokens);
    with_one_expert(weights, &args);
    check_entrants(weights, entrants, &args, 0xff);
}

#define GATHER(count, rows, columns)                                                               \
    PROBLEM(.op = BQ_OP_GATHER, .format = BQ_FORMAT_MXFP4, .experts = (count), .n = (rows),        \
            .k = (columns))
#define SMALL_MOE                                                                                  \
    PROBLEM(.op = BQ_OP_MOE, .format = BQ_FORMAT_NVFP4, .experts = 3, .top_k = TOP_K,              \
            .hidden = HIDDEN, .intermediate = 16, .function = BQ_FUNCTION_SILU,                    \
            .gating = BQ_GATING_STACKED)

const example bug_examples[] = {
    { "each part keeps its tensor scale",
      PROBLEM(.op = BQ_OP_BATCHED, .format = BQ_FORMAT_NVFP4, .experts = 2, .n = 2, .k = 16,
              .function = BQ_FUNCTION_RELU2, .gating = BQ_GATING_SEPARATE),
      check_tensor_scales, number_the_tensor_scales, .tokens = 2, .dispatch = true },
    { "sorted rows with k of 32", GATHER(4, 64, 32), check_sorted_rows, .tokens = 80 },
    { "sorted rows with k of 96", GATHER(4, 64, 96), check_sorted_rows, .tokens = 80 },
    { "more rows than a short can count", GATHER(2, 2, 64), check_sorted_rows, .tokens = 32800,
      .dispatch = true },
    { "empty experts",
      PROBLEM(.op = BQ_OP_GROUPED, .format = BQ_FORMAT_MXFP8, .experts = 3, .n = 32, .k = 32),
      check_empty_experts, .tokens = 64 },
    { "stale bytes in the workspace", SMALL_MOE, check_stale_bytes, .tokens = 1, .dispatch = true },
    { "padding rows spoil no live row", SMALL_MOE, check_padding_rows, .tokens = SLOTS },
    { "an expert beyond two gigabytes",
      PROBLEM(.op = BQ_OP_BATCHED, .format = BQ_FORMAT_FP8_BLOCK, .experts = 2, .n = 4096,
              .k = 4096),
      check_last_expert, repeat_the_first_expert, .tokens = 1, .dispatch = true,
      .extent = ONLY_VAST },
    { 0 },
};
