#include "tuner/model/engines.h"

#include <string.h>

#include "tuner/model/names.h"

#define QKV "qkv_proj", .parts = { "q_proj", "k_proj", "v_proj" }
#define GATE_UP "gate_up_proj", .parts = { "gate_proj", "up_proj" }
#define W13 "w13", .parts = { "w1", "w3" }

/* python/bqtune/siblings.py has the same. */
static const bq_fusion usual_fusions[] = { { QKV }, { GATE_UP }, { W13 }, { 0 } };

/* From the models of vLLM 0.36. Gemma 4's keys may be its values too, and are then loaded twice. */
static const bq_fusion vllm_fusions[] = {
    { QKV, .stand_in = "k_proj" },
    { GATE_UP },
    { W13 },
    { "fused_qkv_a_proj", .parts = { "q_a_proj", "kv_a_proj_with_mqa" } },
    { "fused_wqa_wkv", .parts = { "wq_a", "wkv" } },
    { "in_proj_qkvz", .parts = { "in_proj_qkv", "in_proj_z" } },
    { "in_proj_ba", .parts = { "in_proj_b", "in_proj_a" } },
    { "qkv_proj", .parts = { "wq", "wk", "wv" } },
    { "qkv_proj", .parts = { "query", "key", "value" } },
    { 0 },
};

/* It pads a step of up to 512 tokens to a size that it has a CUDA graph for. */
static const bq_token_run vllm_tokens[] = {
    { 1, 2, 1 }, { 4, 8, 4 }, { 16, 256, 8 }, { 272, 512, 16 }, { 512, 16384, 0 }, { 0 },
};

const bq_engine_row bq_no_engine = { .fusions = usual_fusions,
                                     .projection_op = "grouped",
                                     .vocabulary_multiple = 1 };

static const bq_engine_row engines[] = {
    { .name = "transformers",
      .fusions = usual_fusions,
      .never_fused = "*@(cross|encoder_attn)*",
      .projection_op = "gather",
      .vocabulary_multiple = 1,
      .keeps_gate_apart = true,
      .reorders_apart = true,
      .has_one_rank = true },
    { .name = "vllm",
      .fusions = vllm_fusions,
      .kept = "*.@(indexer.wk|compressor.*|wo_a)",
      .folds_norms = "@(llama|mistral|qwen3)",
      .tokens = vllm_tokens,
      .vocabulary_multiple = 64,
      .keeps_embeddings = true,
      .follows_dtype = true,
      .loads_parts = true,
      .folds_gates = true,
      .splits_unevenly = true,
      .keeps_experts_whole = true },
};

const bq_engine_row *bq_engine_row_at(int index)
{
    return (size_t)index < BQ_COUNT(engines) ? &engines[index] : NULL;
}

const char *bq_engine_row_name(int index)
{
    return bq_engine_row_at(index) ? engines[index].name : NULL;
}

const bq_fusion *bq_fusion_of(const bq_engine_row *engine, const char *name)
{
    if (engine->never_fused && bq_matches(engine->never_fused, name))
        return NULL;
    for (const bq_fusion *fusion = engine->fusions; fusion->whole; fusion++)
        for (size_t i = 0; i < BQ_MOST_FUSED_PARTS && fusion->parts[i]; i++)
            if (strcmp(fusion->parts[i], bq_last_component(name)) == 0)
                return fusion;
    return NULL;
}
