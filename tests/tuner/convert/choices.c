/* bqtune convert: which modules it takes, and what it refuses to write for which engine. */
#include <string.h>

#include "tests/support/models.h"

/* A matrix of 4 by 32 for each name. */
static const char *matrices(const char *names)
{
    const char *tensors = "";
    char *rest = NULL;
    for (char *name = strtok_r(text_format("%s", names), " ", &rest); name;
         name = strtok_r(NULL, " ", &rest))
        tensors = text_format("%s%s.weight BF16 [4,32];", tensors, name);
    return tensors;
}

static const char *quantized_in(const char *folder)
{
    bq_checkpoint *model = open_model(folder);
    const char *names = "";
    const bq_module *module;
    for (size_t i = 0; (module = bq_checkpoint_module(model, i)); i++)
        if (module->scheme->storage != BQ_STORAGE_PLAIN)
            names = text_format("%s%s%s", names, *names ? " " : "", module->name);
    bq_checkpoint_close(model);
    return names;
}

#define TOWER "{'vision_config': {'depth': 1}}"

static void test_routers_towers_and_drafts_are_left_under_any_name(void **state)
{
    static const struct {
        const char *config, *taken, *left, *fqns, *reached;
    } cases[] = {
        { "{'num_hidden_layers': 1, 'num_nextn_predict_layers': 1}", "model.layers.0.o_proj",
          "model.layers.1.eh_proj", "layers.1", "model.layers.1.eh_proj" },
        { "{'text_config': {'num_hidden_layers': 1, 'num_mtp_modules': 2}}",
          "model.layers.0.o_proj", "model.layers.2.o_proj medusa.0.linear", "medusa",
          "medusa.0.linear" },
        { "{}", "llm.layers.0.o_proj", "eyes.layers.0.o_proj bridge.o_proj", "o_proj,eyes",
          "eyes.layers.0.o_proj llm.layers.0.o_proj" },
        { TOWER, "model.layers.0.o_proj", "model.embed_tokens model.eyes.layers.0.o_proj mlp1.1",
          "eyes", "model.eyes.layers.0.o_proj" },
        { "{}", "f.experts.3.w1 f.shared_expert.w1", "f.chooser f.gate.wg f.router.mlp.0", "f.",
          "f.experts.3.w1 f.shared_expert.w1" },
        { "{}", "h.0.mix", "wte to_logits", "to_logits", "to_logits" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *in = text_format("%zu", i), *out = text_format("%zu.out", i);
        const char *named = text_format("%zu.named", i);
        write_model(in, cases[i].config,
                    matrices(text_format("%s %s", cases[i].taken, cases[i].left)));
        expect_exit(BQTUNE("convert", in, "--to", "mxfp8", "-o", out), 0);
        assert_string_equal(quantized_in(out), cases[i].taken);
        expect_exit(BQTUNE("convert", in, "--to", "mxfp8", "--fqns", cases[i].fqns, "-o", named),
                    0);
        assert_string_equal(quantized_in(named), cases[i].reached);
    }
}

static void test_a_stack_is_converted_or_named(void **state)
{
    write_model("m", "{'model_type': 'new'}",
                "a.weight BF16 [4,32]; h.0.moe.up_proj.weight BF16 [2,4,32];"
                "h.0.novel BF16 [2,64,64]; h.0.experts.mlp.v1 BF16 [128,64]");
    finished done = BQTUNE("convert", "m", "--to", "mxfp8", "-o", "usual");
    assert_string_equal(quantized_in("usual"), "a");
    expect_text(done.err, "h.*.moe.up_proj is left as it is");
    done = BQTUNE("convert", "m", "--to", "mxfp8", "--engine", "bqtune", "-o", "ours");
    assert_string_equal(quantized_in("ours"), "a h.0.moe.up_proj");
    expect_text(done.err, "h.*.novel is left as it is");
    expect_text(done.err, "h.*.experts.mlp.v1 is left as it is");
}

#define EXPERTS "f.experts.0.w1.weight BF16 [4,64]; f.experts.0.w2.weight BF16 [4,64]"
#define STACK "f.experts.up_blocks U8 [2,4,1,16]; f.experts.up_scales U8 [2,4,1] 127"
#define TIED "embed_tokens.weight BF16 [9,32]; a.weight F8_E4M3 [4,32]; a.weight_scale F32 [] 1"

static void test_what_an_engine_would_misread_is_refused(void **state)
{
    static const struct {
        const char *type, *tensors, *options;
        int status;
        const char *message;
    } cases[] = {
        { "new", EXPERTS, "nvfp4", 2, "--engine vllm or --engine bqtune" },
        { "new", EXPERTS, "nvfp4 --engine transformers", 2, "tensor scales" },
        { "new", EXPERTS, "nvfp4 --engine vllm", 0, "dialect compressed-tensors" },
        { "new", EXPERTS, "mxfp8 --fqns w1", 2, "all the experts in one format" },
        { "new", STACK, "nvfp4", 2, "reads it: --engine bqtune" },
        { "new", STACK, "mxfp8 --engine vllm", 2, "vllm would misread f.experts.up" },
        { "new", STACK, "mxfp8 --engine bqtune", 0, "dialect fp8" },
        { "new", TIED, "mxfp4 --fqns embed_tokens", 2, "ties the head" },
        { "new", "a.weight BF16 [192,128]", "fp8_block", 0, "dialect compressed-tensors" },
        { "new", "a.weight BF16 [192,128]", "fp8_block --dialect fp8", 2, "short blocks" },
        { "new", "a.weight BF16 [192,128]", "fp8_block --engine vllm", 0, "dialect fp8" },
        { "new", "a.weight BF16 [576,128]", "fp8_block --dialect fp8", 0, "dialect fp8" },
        { "llama4", EXPERTS, "mxfp8", 0, "dialect compressed-tensors" },
        { "llama4", EXPERTS, "f32", 2, "Llama 4" },
        { "new", "a.weight BF16 [4,32]; h.experts.up_proj BF16 [2,4,32]", "fp8_block", 0,
          "dialect compressed-tensors" },
        { "t5", "a.weight BF16 [4,32]", "mxfp8 --dialect fp8", 2, "on a GPU" },
        { "new", "a.weight BF16 [4,32]", "mxfp4 --engine mlx-lm", 0, "dialect mlx" },
        { "new", "a.weight BF16 [4,32]", "mxfp4 --engine vllm --dialect mlx", 2, "does not read" },
        { "new", "a.weight BF16 [4,32]", "mxfp4 --engine other", 2, "--engine is \"other\"" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *in = text_format("%zu", i);
        write_model(in, text_format("{'model_type': '%s'}", cases[i].type), cases[i].tensors);
        finished done =
            RUN("sh", "-c",
                text_format("exec \"$0\" convert %s -o %s/out --to %s", in, in, cases[i].options),
                BQ_PROGRAM);
        expect_text(done.err, cases[i].message);
        expect_exit(done, cases[i].status);
        assert_int_equal(folder_entries(in), cases[i].status ? 2 : 3);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_routers_towers_and_drafts_are_left_under_any_name),
        FOLDER_TEST(test_a_stack_is_converted_or_named),
        FOLDER_TEST(test_what_an_engine_would_misread_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
