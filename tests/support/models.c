#include "tests/support/models.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_VALUES = 80 };

static char *with_quotes(const char *text)
{
    char *copy = text_format("%s", text);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return copy;
}

void write_json(const char *path, const char *text)
{
    file_write(path, with_quotes(text));
}

static void write_file(const char *path, const char *header, const void *data, size_t bytes)
{
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    uint64_t length = strlen(header);
    fwrite(&length, sizeof length, 1, file);
    fputs(with_quotes(header), file);
    fwrite(data, 1, bytes, file);
    assert_int_equal(fclose(file), 0);
}

void write_header(const char *path, const char *header, size_t data_bytes)
{
    write_file(path, header, text_format("%*s", (int)data_bytes, ""), data_bytes);
}

/* Bell-shaped, about as wide as trained weights, and the same on every machine. */
static float random_weight(uint64_t place)
{
    uint64_t bits = (place + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 32)) * 0xd6e8feb86659fd93U;
    return (float)((bits >> 48) + (bits >> 32 & 0xffff) + (bits >> 16 & 0xffff)) * 0x1p-20f -
           0x3p-5f;
}

static void write_elements(FILE *data, const char *dtype, size_t count, char *text)
{
    static const char *const floats[] = {
        [BQ_DTYPE_BF16] = "BF16", [BQ_DTYPE_F16] = "F16", [BQ_DTYPE_F32] = "F32"
    };
    float values[MOST_VALUES] = { 0 };
    size_t given = 0, type = 0, start = (size_t)ftell(data);
    while (given < MOST_VALUES && text[strspn(text, " ")])
        values[given++] = strtof(text, &text);
    while (type < BQ_COUNT(floats) && strcmp(dtype, floats[type]) != 0)
        type++;
    if (type == BQ_COUNT(floats)) {
        size_t bytes = strcmp(dtype, "F4") == 0 ? count / 2
                       : strstr(dtype, "32")    ? 4 * count
                                                : count;
        for (size_t i = 0; i < bytes; i++)
            putc_unlocked(given ? (int)values[i % given] : 0, data);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        float value = given ? values[i % given] : random_weight(start + i), element;
        bq_from_floats((bq_dtype)type, &value, &element, 1);
        fwrite_unlocked(&element, bq_dtype_bytes((bq_dtype)type), 1, data);
    }
}

static const char *write_tensor(FILE *data, char *line)
{
    char *rest = NULL;
    const char *name = strtok_r(line, " ", &rest), *dtype = strtok_r(NULL, " ", &rest);
    char *shape = strtok_r(NULL, " ", &rest);
    size_t count = 1;
    for (char *next = shape; next[0] != ']' && next[1] != ']';)
        count *= strtoul(next + 1, &next, 10);
    long start = ftell(data);
    write_elements(data, dtype, count, rest);
    return text_format("'%s':{'dtype':'%s','shape':%s,'data_offsets':[%ld,%ld]}", name, dtype,
                       shape, start, ftell(data));
}

/* The header is not padded, so that most tensors are misaligned. */
void write_tensors(const char *path, const char *tensors)
{
    char *bytes = NULL, *rest = NULL;
    size_t count = 0;
    FILE *data = open_memstream(&bytes, &count);
    const char *header = "{'__metadata__':{'format':'pt'}";
    for (char *line = strtok_r(text_format("%s", tensors), ";", &rest); line;
         line = strtok_r(NULL, ";", &rest))
        header = text_format("%s,%s", header, write_tensor(data, line));
    assert_int_equal(fclose(data), 0);
    write_file(path, text_format("%s}", header), bytes, count);
    free(bytes);
}

const char *write_model(const char *folder, const char *config, const char *tensors)
{
    assert_int_equal(mkdir(folder, 0700), 0);
    if (config)
        write_json(text_format("%s/config.json", folder), config);
    if (tensors)
        write_tensors(text_format("%s/model.safetensors", folder), tensors);
    return folder;
}

bq_checkpoint *open_model(const char *path)
{
    bq_checkpoint *checkpoint = NULL;
    expect_ok(bq_checkpoint_open(path, &checkpoint));
    return checkpoint;
}

const bq_module *module_of(const bq_checkpoint *checkpoint, const char *name)
{
    const bq_module *module = bq_checkpoint_find_module(checkpoint, name);
    if (module)
        return module;
    fail_msg("%s has no module %s", bq_checkpoint_folder(checkpoint), name);
    abort();
}

const char *scheme_text(const bq_scheme *scheme)
{
    return scheme->storage == BQ_STORAGE_PLAIN ? bq_dtype_name((int)scheme->dtype)
                                               : bq_format_name((int)scheme->format);
}

float *decode_all(const bq_module *module)
{
    float *values = calloc((size_t)(module->matrices * module->n * module->k), sizeof *values);
    for (int64_t i = 0; i < module->matrices; i++)
        expect_ok(bq_module_decode(module, i, 0, module->n, values + i * module->n * module->k));
    return values;
}

float *floats_of(const bq_checkpoint *checkpoint, const char *name)
{
    const bq_array *array = bq_checkpoint_find_array(checkpoint, name);
    assert_non_null(array);
    assert_string_equal(array->dtype, "F32");
    float *values = malloc(array->bytes);
    expect_ok(bq_array_read(array, 0, array->bytes, values));
    return values;
}

double relative_error(const float *got, const float *want, int64_t count)
{
    double error = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        error += ((double)got[i] - want[i]) * ((double)got[i] - want[i]);
        size += (double)want[i] * want[i];
    }
    return sqrt(error / size);
}
