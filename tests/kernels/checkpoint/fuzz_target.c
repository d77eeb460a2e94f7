/*
 * The libFuzzer target for the safetensors and dialect readers. An input is config.json, the
 * weight map and model.safetensors, with a zero byte after each of the first two. An empty part is
 * an absent file. They are written to the folder "fuzzed", below the current one.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "bq_checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void write_part(const char *path, const uint8_t *bytes, size_t count)
{
    remove(path);
    if (count == 0)
        return;
    FILE *file = fopen(path, "we");
    if (!file || fwrite(bytes, 1, count, file) != count || fclose(file) != 0)
        abort();
}

/* Once a checkpoint has opened, its rows decode or are refused as bad input. */
static void decode_last_row(const bq_module *module)
{
    float *values = calloc((size_t)module->k, sizeof *values);
    bq_status status = bq_module_decode(module, module->matrices - 1, module->n - 1, 1, values);
    if (status != BQ_OK && status != BQ_ERR_INPUT)
        abort();
    free(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const texts[] = { "fuzzed/config.json",
                                         "fuzzed/model.safetensors.index.json" };
    mkdir("fuzzed", 0700);
    for (size_t i = 0; i < BQ_COUNT(texts); i++) {
        size_t length = strnlen((const char *)data, size);
        write_part(texts[i], data, length);
        length += length < size;
        data += length;
        size -= length;
    }
    write_part("fuzzed/model.safetensors", data, size);

    bq_checkpoint *checkpoint = NULL;
    if (bq_checkpoint_open("fuzzed", &checkpoint) != BQ_OK)
        return 0;
    bq_checkpoint_scheme(checkpoint, "model.layers.0.mlp.experts.0.up_proj", BQ_MODULE_LINEAR);
    for (size_t i = 0; bq_checkpoint_module(checkpoint, i); i++)
        decode_last_row(bq_checkpoint_module(checkpoint, i));
    bq_checkpoint_close(checkpoint);
    return 0;
}
