/*
 * --engine, on small models. The problems are worked out here from vLLM 0.36's model files, and
 * from the rules of bqtune.Linear.
 */
#include "tests/support/models.h"
#include "tests/support/run.h"

#define QUANTIZED(settings, keys) "{'quantization_config': {" settings "}, " keys "}"
#define LLAMA                                                                                      \
    "'hidden_size': 512, 'num_hidden_layers': 2, 'num_attention_heads': 8, 'head_dim': 128, "      \
    "'num_key_value_heads': 2, 'intermediate_size': 1536, 'vocab_size': 1001"
#define QWEN3 LLAMA ", 'model_type': 'qwen3'"
#define LATENT                                                                                     \
    LLAMA ", 'q_lora_rank': 384, 'kv_lora_rank': 256, 'qk_nope_head_dim': 128, "                   \
          "'qk_rope_head_dim': 64, 'v_head_dim': 128, 'index_head_dim': 128, 'index_n_heads': 5"
#define SPARSE                                                                                     \
    LLAMA ", 'n_routed_experts': 16, 'num_experts_per_tok': 4, 'moe_intermediate_size': 384, "     \
          "'n_shared_experts': 2"
#define DELTA                                                                                      \
    LLAMA ", 'layer_types': ['linear_attention', 'linear_attention'], 'attn_output_gate': true, "  \
          "'linear_num_value_heads': 4, 'linear_num_key_heads': 2, 'linear_key_head_dim': 128, "   \
          "'linear_value_head_dim': 128"
#define ALGORITHM(name) "'quant_algo': '" name "'"
#define AUTO " dynamic quantize_activations=auto"
#define STATIC " static quantize_activations=auto"

#define FP8(name, scale)                                                                           \
    name ".weight F8_E4M3 [64,64] 0x38; " name ".weight_scale F32 [] " #scale "; " name            \
         ".input_scale F32 [] 1;"
#define FP4(name, scale)                                                                           \
    name ".weight U8 [64,32]; " name ".weight_scale F8_E4M3 [64,4] 0x38; " name                    \
         ".weight_scale_2 F32 [] " #scale ";"
#define QKV(tensors, q, k, v) tensors("a.q_proj", q) tensors("a.k_proj", k) tensors("a.v_proj", v)
#define GATE_UP(gate, up) FP4("m.gate_proj", gate) FP4("m.up_proj", up)
#define EXPERT(number, up)                                                                         \
    FP4("m.experts." #number ".w1", 1)                                                             \
    FP4("m.experts." #number ".w3", up) FP4("m.experts." #number ".w2", 5)
#define TOP_2 "'num_experts_per_tok': 2"

static finished preview(const char *model, const char *options)
{
    const char *arguments[16] = { BQ_PROGRAM, "run", model, "--dry-run" };
    char *rest = text_format("%s", options);
    for (size_t count = 4; count + 1 < BQ_COUNT(arguments); count++)
        arguments[count] = strtok_r(rest, " ", &rest);
    return process_finish(process_start(arguments));
}

/* `wanted` has labels, with "; " between them. */
static void expect_labels(finished result, const char *wanted)
{
    const char *listed = expect_exit(result, 0);
    char *rest = text_format("%s", wanted);
    int count = 0;
    for (const char *label; (label = strtok_r(rest, ";", &rest)); count++)
        expect_text(listed, text_format("%s  tokens", label + (*label == ' ')));
    expect_text(listed, text_format("%d problem", count));
}

static void test_each_engine_has_its_own_problems(void **state)
{
    static const char *const cases[][4] = {
        { QUANTIZED(FP8_BLOCKS, LLAMA), NULL, "--engine vllm --tp 4",
          "dense fp8_block bf16 n=512 k=512" AUTO "; bf16 n=512 k=256" AUTO
          "; bf16 n=768 k=512 silu stacked" AUTO "; bf16 n=512 k=384" AUTO },
        { QUANTIZED(FP8_BLOCKS, LATENT), NULL, "--engine vllm --fqns attn --tp 2",
          "n=704 k=512" AUTO "; n=768 k=384" AUTO "; n=1024 k=256" AUTO "; n=512 k=512" AUTO
          "; n=640 k=384" AUTO },
        { QUANTIZED(FP8_BLOCKS, LATENT), NULL, "--engine transformers --fqns _a_proj",
          "n=384 k=512" AUTO "; n=320 k=512" AUTO },
        { QUANTIZED(FP8_BLOCKS, LATENT), NULL, "--engine vllm --fqns q_a_proj",
          "n=704 k=512" AUTO },
        { QUANTIZED(FP8_BLOCKS, LATENT), NULL, "--engine vllm --fqns fused_qkv_a_proj",
          "n=704 k=512" AUTO },
        { QUANTIZED(ALGORITHM("W4A16_NVFP4"), DELTA), NULL, "--engine vllm --fqns in_proj",
          "nvfp4 bf16 n=1536 k=512; nvfp4 bf16 n=8 k=512" },
        { QUANTIZED(ALGORITHM("W4A16_NVFP4"), LLAMA ", 'attention_k_eq_v': true, 'layer_types': "
                                                    "['full_attention', 'sliding_attention']"),
          NULL, "--engine vllm --fqns qkv", "n=1536 k=512" },
        { QUANTIZED(FP8_BLOCKS, SPARSE), NULL, "--engine vllm --fqns experts --tp 2 --ep 2",
          "experts=8 top_k=4 hidden=512 intermediate=384 silu stacked" AUTO
          "; n=768 k=512 silu stacked" AUTO "; n=512 k=384" AUTO },
        { QUANTIZED(FP8_BLOCKS, SPARSE), NULL, "--engine transformers --fqns .experts",
          "experts=16 top_k=4 hidden=512 intermediate=384 silu separate" AUTO },
        { QUANTIZED(FP8_BLOCKS, SPARSE ", 'hidden_act': 'mish'"), NULL,
          "--engine transformers --fqns .experts",
          "gather fp8_block bf16 experts=16 n=384 k=512" AUTO "; experts=16 n=512 k=384" AUTO },
        { QUANTIZED("'quant_method': 'mxfp4'", SPARSE ", 'model_type': 'gpt_oss'"), NULL,
          "--engine vllm", "intermediate=384 clamped_swiglu interleaved" },
        /* The last rank has what is left: 3 of 15 blocks, or 5 of 16 experts. */
        { QUANTIZED("'quant_method': 'mxfp4'",
                    SPARSE ", 'model_type': 'gpt_oss', 'moe_intermediate_size': 480"),
          NULL, "--engine vllm --tp 4",
          "intermediate=128 clamped_swiglu interleaved; intermediate=96 clamped_swiglu "
          "interleaved" },
        { QUANTIZED(FP8_BLOCKS, SPARSE), NULL, "--engine vllm --fqns .experts --ep 3",
          "experts=6 top_k=4 hidden=512 intermediate=384 silu stacked" AUTO
          "; experts=5 top_k=4 hidden=512 intermediate=384 silu stacked" AUTO },
        /* vLLM pads the vocabulary, and takes the model's type. */
        { QUANTIZED(ALGORITHM("FP8"), LLAMA ", 'torch_dtype': 'float16'"), NULL,
          "--engine vllm --fqns lm_head --tp 2", "fp8_tensor f16 n=512 k=512" STATIC },
        { QUANTIZED(ALGORITHM("NVFP4"), LLAMA ", 'torch_dtype': 'float16'"), NULL,
          "--engine transformers --fqns lm_head", "nvfp4 bf16 n=1001 k=512" AUTO },
        { "{" LLAMA "}", NULL, "--engine vllm --quantize mxfp8 --fqns o_proj", "n=512 k=1024" },
        /* Norms are folded on one rank, unless a scale is fixed or the type is F16. */
        { QUANTIZED(FP8_BLOCKS, QWEN3), NULL, "--engine vllm",
          "n=1536 k=512" AUTO " finishes_norm; n=512 k=1024" AUTO " residual starts_norm"
          "; silu stacked" AUTO " finishes_norm; n=512 k=1536" AUTO " residual starts_norm" },
        { QUANTIZED(FP8_BLOCKS, QWEN3), NULL, "--engine vllm --fqns o_proj --tp 2", "k=512" AUTO },
        { QUANTIZED(ALGORITHM("FP8"), QWEN3), NULL, "--engine vllm --fqns o_proj",
          "k=1024" STATIC },
        { QUANTIZED(FP8_BLOCKS, QWEN3 ", 'torch_dtype': 'float16'"), NULL,
          "--engine vllm --fqns o_proj", "k=1024" AUTO },
        /* q and k end inside a block. */
        { QUANTIZED(FP8_BLOCKS, LLAMA ", 'head_dim': 96"), NULL, "--engine vllm --fqns qkv",
          "n=960 k=512" AUTO "; n=192 k=512" AUTO },
        { SETTINGS(ALGORITHM("FP8")), QKV(FP8, 2, 2, 2), "--engine vllm",
          "fp8_channel bf16 n=192 k=64" STATIC },
        { SETTINGS(ALGORITHM("FP8")), QKV(FP8, 2, 2, 3), "--engine vllm",
          "fp8_channel bf16 n=192 k=64" STATIC },
        { SETTINGS(ALGORITHM("FP8")), FP8("a.qkv_proj", 2), "--engine vllm",
          "fp8_channel bf16 n=64 k=64" STATIC },
        { SETTINGS(ALGORITHM("FP8")), QKV(FP8, 2, 2, 3), "", "fp8_tensor bf16 n=192 k=64" },
        { SETTINGS(ALGORITHM("NVFP4")), QKV(FP4, 2, 2, 2), "--engine vllm", "n=192 k=64" },
        { SETTINGS(ALGORITHM("NVFP4")), QKV(FP4, 2, 3, 3), "--engine transformers",
          "n=64 k=64; n=128 k=64" },
        { SETTINGS(ALGORITHM("NVFP4")), QKV(FP4, 2, 3, 2), "--engine vllm", "n=64 k=64" },
        /* The function is an epilogue where gate and up are one product, in whole records. */
        { QUANTIZED(ALGORITHM("NVFP4"), "'hidden_act': 'gelu_pytorch_tanh'"), GATE_UP(2, 2),
          "--engine vllm", "n=128 k=64 gelu_tanh stacked" },
        { SETTINGS(ALGORITHM("NVFP4")), GATE_UP(2, 3), "--engine vllm", "n=64 k=64" },
        { SETTINGS(ALGORITHM("NVFP4")), GATE_UP(2, 2), "--engine transformers", "n=128 k=64" },
        { QUANTIZED(ALGORITHM("W4A16_NVFP4"), LLAMA ", 'intermediate_size': 96"), NULL,
          "--engine vllm --fqns gate_up", "n=192 k=512" },
        { QUANTIZED(ALGORITHM("W4A16_NVFP4"), LLAMA ", 'model_type': 'phi3'"), NULL,
          "--engine vllm --fqns gate_up", "n=3072 k=512" },
        { SETTINGS(ALGORITHM("NVFP4")), FP4("cross_attn.q_proj", 1) FP4("cross_attn.k_proj", 1),
          "--engine transformers", "n=64 k=64" },
        { QUANTIZED(ALGORITHM("NVFP4"), TOP_2), EXPERT(0, 1) EXPERT(1, 1), "--engine vllm",
          "silu separate" },
        { QUANTIZED(ALGORITHM("NVFP4"), TOP_2), EXPERT(0, 1) EXPERT(1, 2), "--engine vllm",
          "silu separate" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_labels(
            preview(write_model(text_format("%zu", i), cases[i][0], cases[i][1]), cases[i][2]),
            cases[i][3]);
}

static void test_a_workload_overrides_the_checkpoint(void **state)
{
    static const char *const cases[][2] = {
        { "", "k=64" STATIC },
        { ", quantize_activations: false", "k=64" },
        { ", quantize_activations: true", "k=64 static" },
        { ", quantize_activations: auto, scaling: dynamic", "k=64" AUTO },
        { ", activation: f32", "f32 n=192 k=64" STATIC },
    };
    write_model("m", SETTINGS(ALGORITHM("FP8")), QKV(FP8, 2, 2, 2));
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        configure("", "", text_format("model: m, engine: vllm%s", cases[i][0]));
        expect_labels(preview("t.yaml", ""), cases[i][1]);
    }
}

/* The plug-in then keeps the function apart, so that cuBLASLt's native kernels can compete. */
static void test_always_quantizing_folds_no_gate(void **state)
{
    write_model("m", SETTINGS(ALGORITHM("NVFP4")), GATE_UP(2, 2));
    configure("", "", "model: m, engine: vllm, quantize_activations: true");
    expect_labels(preview("t.yaml", ""), "n=128 k=64 dynamic");
}

static void test_vllm_is_tuned_at_its_graph_sizes(void **state)
{
    write_model("m", SETTINGS(FP8_BLOCKS),
                "w.weight F8_E4M3 [64,64]; w.weight_scale_inv F32 [1,1] 1");
    configure("native=1", "", "model: m, engine: vllm");
    tune();
    const char *wanted = "1\n2\n4";
    for (int tokens = 8; tokens <= 16384; tokens += tokens < 256 ? 8 : tokens < 512 ? 16 : tokens)
        wanted = text_format("%s\n%d", wanted, tokens);
    expect_rows("SELECT tokens FROM best ORDER BY 1", wanted);
    expect_rows("SELECT variant FROM layers", "fp8_block bf16 engine=vllm");
    expect_text(expect_exit(BQTUNE("shapes", "m", "--engine=vllm", "--format=csv"), 0),
                "modules,gating,activations,function\ndense,fp8_block,64,64,,,,,,1,w,,dynamic,\n");
}

static void test_refusals(void **state)
{
    static const char *const cases[][2] = {
        { "--engine sglang", "expected transformers or vllm" },
        { "--engine transformers --tp 2", "expected no parallelism" },
        { "--engine vllm --tp 4 --ep 2", "or a multiple of 4" },
    };
    write_model("m", QUANTIZED(FP8_BLOCKS, SPARSE), NULL);
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_message(preview("m", cases[i][0]), 2, cases[i][1]);
    expect_message(preview("quickstart", "--engine vllm"), 2, "are for a model");
    write_model("bad", SETTINGS(ALGORITHM("NVFP4")), QKV(FP4, 2, nan, 2));
    expect_message(preview("bad", "--engine vllm"), 2, "a.k_proj.weight_scale_2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_each_engine_has_its_own_problems),
        FOLDER_TEST(test_a_workload_overrides_the_checkpoint),
        FOLDER_TEST(test_always_quantizing_folds_no_gate),
        FOLDER_TEST(test_vllm_is_tuned_at_its_graph_sizes),
        FOLDER_TEST(test_refusals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
