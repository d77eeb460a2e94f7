/* bqtune convert: the files that it writes, and that a failure leaves none. */
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/models.h"

/* Also checks that every tensor is aligned. */
static const char *list_tensors(const char *folder)
{
    bq_checkpoint *model = open_model(folder);
    const char *text = "";
    const bq_array *array;
    for (size_t i = 0; (array = bq_checkpoint_array(model, i)); i++) {
        text = text_format("%s%s%s %s", text, i ? "; " : "", array->name, array->dtype);
        for (int j = 0; j < array->rank; j++)
            text = text_format("%s %d", text, (int)array->shape[j]);
        assert_int_equal((uintptr_t)array->data % (uintptr_t)(array->element_bits / 8), 0);
    }
    bq_checkpoint_close(model);
    return text;
}

static void test_each_dialect_has_its_names_and_types(void **state)
{
    static const char *const cases[][3] = {
        { "fp8_block", "fp8", "w.weight F8_E4M3 3 160; w.weight_scale_inv F32 1 2" },
        { "FP8-Blockwise", "fp8", "w.weight F8_E4M3 3 160; w.weight_scale_inv F32 1 2" },
        { "mxfp8", "fp8", "w.weight F8_E4M3 3 160; w.weight_scale_inv F8_E8M0 3 5" },
        { "fp8_tensor", "compressed-tensors", "w.weight F8_E4M3 3 160; w.weight_scale F32 1" },
        { "fp8_channel", "compressed-tensors", "w.weight F8_E4M3 3 160; w.weight_scale F32 3 1" },
        { "mxfp4", "compressed-tensors", "w.weight_packed U8 3 80; w.weight_scale U8 3 5" },
        { "nvfp4", "compressed-tensors",
          "w.weight_global_scale F32 1; w.weight_packed U8 3 80; w.weight_scale F8_E4M3 3 10" },
        { "nvfp4", "mlx", "w.scales U8 3 10; w.weight U32 3 20" },
    };
    write_model("m", "{}", "a U8 [3]; w.weight F16 [3,160]");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *out = text_format("%zu", i);
        expect_exit(
            BQTUNE("convert", "m", "--to", cases[i][0], "--dialect", cases[i][1], "-o", out), 0);
        assert_string_equal(list_tensors(out), text_format("a U8 3; %s", cases[i][2]));
    }
}

static void test_the_rest_of_the_model_comes_along(void **state)
{
    write_model("m", "{'limit': [0.5, Infinity], 'torch_dtype': 'float16', 'name': 'caf\xc3\xa9'}",
                "a.weight F8_E4M3 [4,32]; a.weight_scale F32 [] 1; a.input_scale F32 [] 1;"
                "b.weight F16 [4,32]; norm.weight F16 [3] 1 2 3; none F32 [0]");
    write_json("m/hf_quant_config.json", "{'quantization': {'quant_algo': 'FP8'}}");
    file_write("blob", "words");
    assert_int_equal(symlink("../blob", "m/tokenizer.json"), 0);
    file_write("m/pytorch_model.bin", "old weights");
    assert_int_equal(mkdir("out", 0700), 0);
    expect_exit(BQTUNE("convert", "m", "--to", "bf16", "--shard-bytes", "300", "-o", "out/"), 0);
    assert_string_equal(list_tensors("out"),
                        "a.weight BF16 4 32; b.weight BF16 4 32; none F32 0; norm.weight F16 3");
    expect_text(file_read("out/model.safetensors.index.json", NULL),
                "\"b.weight\": \"model-00002-of-00002.safetensors\"");
    assert_string_equal(file_read("out/config.json", NULL),
                        "{\n  \"limit\": [\n    0.5,\n    Infinity\n  ],\n"
                        "  \"torch_dtype\": \"bfloat16\",\n  \"name\": \"caf\xc3\xa9\"\n}\n");
    assert_string_equal(file_read("out/tokenizer.json", NULL), "words");
    assert_int_equal(folder_entries("out"), 5);
    expect_text(BQTUNE("convert", "m", "--to", "mxfp8", "-o", "new/mx").err, "activation scales");
}

static void test_nothing_but_stale_weights_is_dropped(void **state)
{
    static const char *const kept[] = {
        "source.spm",
        "COPYING",
        ".gitattributes",
        "tokenizer.model.v3",
        "sparse_linear.pt",
        "2_Dense/config.json",
        "2_Dense/model.safetensors",
        "original/deep/tokenizer.model",
    };
    static const char *const stale[] = {
        "pytorch_model-00001-of-00002.bin", "consolidated.safetensors", "tf_model.h5", "q4.gguf",
        "original/consolidated.00.pth",     "onnx/model.onnx",
    };
    write_model("m", "{}", "w.weight F32 [2,32]");
    expect_exit(RUN("mkdir", "-p", "m/2_Dense", "m/original/deep", "m/onnx", "m/.git/lfs", "far"),
                0);
    for (size_t i = 0; i < BQ_COUNT(kept); i++)
        file_write(text_format("m/%s", kept[i]), kept[i]);
    for (size_t i = 0; i < BQ_COUNT(stale); i++)
        file_write(text_format("m/%s", stale[i]), "old");
    file_write("m/.git/lfs/object", "old");
    file_write("far/words", "words");
    assert_int_equal(chmod("m/COPYING", 0400), 0);
    assert_int_equal(symlink("../far", "m/linked") | symlink(".", "m/loop"), 0);
    write_tensors("m/backup.safetensors", "w.weight F32 [2,32]");
    write_tensors("m/voice.safetensors", "v.weight F32 [2,32] 1");

    finished done = BQTUNE("convert", "m", "--to", "mxfp8", "-o", "m/inside");
    expect_exit(done, 0);
    for (size_t i = 0; i < BQ_COUNT(kept); i++)
        assert_string_equal(file_read(text_format("m/inside/%s", kept[i]), NULL), kept[i]);
    for (size_t i = 0; i < BQ_COUNT(stale); i++)
        expect_text(done.err, text_format("leaving out %s,", stale[i]));
    expect_text(done.err, "leaving out backup.safetensors");
    assert_string_equal(RUN("stat", "-c", "%a", "m/inside/COPYING").out, "600\n");
    assert_string_equal(file_read("m/inside/linked/words", NULL), "words");
    expect_exit(RUN("cmp", "m/voice.safetensors", "m/inside/voice.safetensors"), 0);
    assert_int_equal(folder_entries("m/inside") + folder_entries("m/inside/original"), 13);
}

static void test_a_draft_head_keeps_its_file_and_follows_the_settings(void **state)
{
    write_model("plain", "{}", "a.weight F32 [2,32]; b.weight F32 [2,32]");
    write_tensors("plain/mtp.safetensors", "mtp.fc.weight F32 [2,32]");
    expect_exit(BQTUNE("convert", "plain", "--to", "mxfp8", "--shard-bytes", "1", "-o", "a"), 0);
    expect_exit(RUN("cmp", "plain/mtp.safetensors", "a/mtp.safetensors"), 0);
    expect_text(file_read("a/config.json", NULL), "\"mtp.fc\"");
    expect_text(file_read("a/model.safetensors.index.json", NULL), "\"mtp.safetensors\"");

    write_model("fp8", SETTINGS(FP8_BLOCKS),
                "a.weight F8_E4M3 [2,32]; a.weight_scale_inv F32 [1,1] 1");
    write_tensors(
        "fp8/mtp.safetensors",
        "mtp.fc.weight F8_E4M3 [2,32]; mtp.fc.weight_scale_inv F32 [1,1] 1; mtp.norm F32 [2]");
    expect_exit(BQTUNE("convert", "fp8", "--to", "bf16", "-o", "b"), 0);
    assert_string_equal(list_tensors("b/mtp.safetensors"),
                        "mtp.fc.weight BF16 2 32; mtp.norm F32 2");
}

static void test_a_lone_file_keeps_its_metadata_and_leaves_its_neighbours(void **state)
{
    write_header("m.safetensors",
                 "{'__metadata__':{'title':'kept'},'w.weight':{'dtype':'F32','shape':[1,32],'data_"
                 "offsets':[0,128]}}",
                 128);
    file_write("unrelated", "words");
    expect_exit(BQTUNE("convert", "m.safetensors", "--to", "mxfp8", "-o", "out"), 0);
    assert_int_equal(folder_entries("out"), 2);
    bq_checkpoint *model = open_model("out");
    expect_text(bq_checkpoint_metadata(model), "\"title\":\"kept\"");
    bq_checkpoint_close(model);
}

static void test_the_kv_cache_keeps_its_scheme_and_scales(void **state)
{
    static const char *const cases[][3] = {
        { "'quant_method': 'compressed-tensors', 'kv_cache_scheme': {'type': 'float', 'num_bits': "
          "8}",
          "a.k_scale", "a.k_scale" },
        { "'quant_algo': 'FP8', 'kv_cache_quant_algo': 'FP8'", "a.k_proj.k_scale",
          "a.k_proj.k_scale" },
        { "'quant_method': 'quark', 'kv_cache_quant_config': {'*k_proj': {'output_tensors': "
          "{'dtype': 'fp8_e4m3'}}}",
          "a.k_proj.output_scale", "a.k_scale" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *in = text_format("%zu", i), *out = text_format("%zu.out", i);
        write_model(
            in, text_format(SETTINGS("%s"), cases[i][0]),
            text_format(
                "a.k_proj.weight F8_E4M3 [2,32]; a.k_proj.weight_scale F32 [] 1; %s F32 [] 3",
                cases[i][1]));
        expect_exit(BQTUNE("convert", in, "--to", "mxfp8", "-o", out), 0);
        expect_text(list_tensors(out), text_format("%s F32", cases[i][2]));
        bq_checkpoint *model = open_model(out);
        assert_string_equal(bq_checkpoint_dialect(model), "compressed-tensors");
        expect_text(bq_checkpoint_settings(model),
                    "\"kv_cache_scheme\":{\"type\":\"float\",\"num_bits\":8");
        bq_checkpoint_close(model);
    }
    expect_text(BQTUNE("convert", "0", "--to", "bf16", "-o", "plain").err, "kv_cache_scheme");
}

static void test_a_module_that_cannot_be_converted_is_kept(void **state)
{
    write_model("m", NULL, "a.weight F32 [2,32]; b.weight F32 [2,40]; h.c_fc.weight F32 [8,32]");
    finished result = BQTUNE("convert", "m/model.safetensors", "--to", "mxfp8", "-o", "out");
    expect_message(result, 0, "b is left as it is, since its k");
    expect_text(result.err, "h.c_fc is left as it is, since it is stored transposed");
    expect_text(list_tensors("out"), "b.weight F32 2 40; h.c_fc.weight F32 8 32");
}

static void test_bad_input_leaves_nothing(void **state)
{
    static const char *const cases[][3] = {
        { "z.weight F8_E4M3 [1,32]; z.weight_scale_inv F32 [1,1] nan", "f32",
          "model.safetensors: tensor \"z.weight_scale_inv\"" },
        { "z.weight F8_E4M3 [1,32]; z.weight_scale_inv F32 [1,1] nan", "fp8_block", "is nan" },
        { "z.weight F8_E4M3 [1,32]", "f32", "\"z.weight\": it holds F8_E4M3 codes" },
        { "z.weight F32 [2,32] 0 1 nan", "nvfp4", "\"z.weight\": row 0 has a weight that is NaN" },
        { "z.weight F32 [2,32] 1e6", "f16", "too large" },
        { "lm_head.weight F32 [2,32]", "mxfp4", "no module to convert" },
        { "z.weight F32 [2,32]", "int4", "--to is \"int4\"" },
        { "z.weight F32 [2,32]; z.weight_scale_inv F32 [1]", "mxfp8", "no linear layer has" },
        { NULL, "f32", "has no tensors" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *model = write_model(text_format("%zu", i), "{}", cases[i][0]);
        finished result = BQTUNE("convert", model, "--to", cases[i][1], "-o", "out");
        assert_string_equal(expect_message(result, 2, cases[i][2]), "");
        assert_int_equal(folder_entries("."), i + 1);
    }
}

static void test_nothing_is_overwritten(void **state)
{
    static const char *const outputs[] = { "m", "link", "m/../m/", "m/config.json", "." };
    write_model("m", "{}", "w.weight F32 [2,32]");
    size_t bytes = 0;
    const char *before = file_read("m/model.safetensors", &bytes);
    assert_int_equal(symlink("m", "link"), 0);
    for (size_t i = 0; i < BQ_COUNT(outputs); i++) {
        finished result = BQTUNE("convert", "m", "--to", "nvfp4", "-o", outputs[i]);
        expect_message(result, 2, "expected a new or empty folder");
    }
    assert_memory_equal(file_read("m/model.safetensors", NULL), before, bytes);
    assert_int_equal(folder_entries(".") + folder_entries("m"), 4);
}

static void test_a_failed_write_leaves_nothing(void **state)
{
    write_model("m", "{}", "w.weight BF16 [64,256]");
    finished result =
        RUN("sh", "-c", "ulimit -f 16 && exec \"$0\" convert m --to f32 -o out", BQ_PROGRAM);
    expect_message(result, 1, "File too large");
    assert_int_equal(folder_entries("."), 1);
}

/* The model is a sparse file, which takes long enough to measure that the signal comes first. */
static void test_an_interruption_leaves_nothing(void **state)
{
    struct stat about;
    write_header("m.safetensors",
                 "{'w.weight':{'dtype':'BF16','shape':[1048576,8192],"
                 "'data_offsets':[0,17179869184]}}",
                 0);
    assert_int_equal(stat("m.safetensors", &about), 0);
    assert_int_equal(truncate("m.safetensors", about.st_size + 17179869184), 0);
    process running = START(BQ_PROGRAM, "convert", "m.safetensors", "--to", "nvfp4", "-o", "out");
    for (int waited_ms = 0; folder_entries(".") == 1 && waited_ms < 60000; waited_ms++)
        poll(NULL, 0, 1);
    assert_int_equal(kill(running.pid, SIGINT), 0);
    expect_exit(process_finish(running), 128 + SIGINT);
    assert_int_equal(folder_entries("."), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_each_dialect_has_its_names_and_types),
        FOLDER_TEST(test_the_rest_of_the_model_comes_along),
        FOLDER_TEST(test_nothing_but_stale_weights_is_dropped),
        FOLDER_TEST(test_a_draft_head_keeps_its_file_and_follows_the_settings),
        FOLDER_TEST(test_a_lone_file_keeps_its_metadata_and_leaves_its_neighbours),
        FOLDER_TEST(test_the_kv_cache_keeps_its_scheme_and_scales),
        FOLDER_TEST(test_a_module_that_cannot_be_converted_is_kept),
        FOLDER_TEST(test_bad_input_leaves_nothing),
        FOLDER_TEST(test_nothing_is_overwritten),
        FOLDER_TEST(test_a_failed_write_leaves_nothing),
        FOLDER_TEST(test_an_interruption_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
