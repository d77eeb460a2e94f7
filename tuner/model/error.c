/*
 * What a format does to a model's weights, by the quantizer and scale rule that `convert` uses.
 *
 * A large model is sampled: its matrices are laid end to end, and bands of rows are taken at even
 * steps, so each module counts by its size and every format sees the same weights. A band sets its
 * own tensor scale, to which the error of a floating-point code is all but blind.
 */
#include <math.h>

#include "bq_tensor.h"
#include "tuner/base/process.h"
#include "tuner/model/private.h"

enum { BAND = BQ_SEARCH_ROWS, SAMPLED_WEIGHTS = 1 << 25 };

typedef struct source {
    const bq_module *module;
    bool changes; /* or else it stays as it is */
} source;

typedef struct tally {
    bq_format format;
    double error_squares, value_squares, weights;
} tally;

static bq_status add_error(const float *values, int64_t n, int64_t k, tally *sums)
{
    bq_tensor tensor;
    BQ_TRY(bq_tensor_allocate(sums->format, n, k, &tensor));
    float *row = BQ_NEW(float, (size_t)k);
    bq_status status = bq_quantize(values, BQ_SCALE_SEARCH, &tensor);
    for (int64_t i = 0; i < n && status == BQ_OK; i++) {
        status = bq_dequantize(&tensor, i, 1, row);
        for (int64_t j = 0; j < k; j++) {
            double error = row[j] - values[i * k + j];
            sums->error_squares += error * error;
        }
    }
    free(row);
    bq_tensor_free(&tensor);
    return status;
}

/* The rows of a transposed module are its inputs, so a band of them is whole blocks of columns. */
static bq_status add_turned_error(const float *values, int64_t rows, int64_t columns, tally *sums)
{
    const bq_format_info *info = bq_format_describe(sums->format);
    if (!info->block_columns && info->scale_type != BQ_SCALE_F32)
        return bq_fail(BQ_ERR_UNSUPPORTED,
                       "it is stored transposed, and a scale spans each column");
    float *turned = BQ_NEW(float, (size_t)(rows * columns));
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            turned[j * rows + i] = values[i * columns + j];
    bq_status status = add_error(turned, columns, rows, sums);
    free(turned);
    return status;
}

static bq_status add_band(const source *from, int64_t matrix, int64_t first, tally *sums)
{
    const bq_module *module = from->module;
    int64_t rows = bq_min(BAND, module->n - first), count = rows * module->k;
    float *values = BQ_NEW(float, (size_t)count);
    bq_status status = bq_module_decode(module, matrix, first, rows, values);
    for (int64_t i = 0; i < count; i++)
        sums->value_squares += (double)values[i] * values[i];
    sums->weights += (double)count;
    if (status == BQ_OK && !isfinite(sums->value_squares))
        status = bq_fail(BQ_ERR_INPUT, "a weight is NaN or infinite");
    if (status == BQ_OK && from->changes)
        status = (module->transposed ? add_turned_error : add_error)(values, rows, module->k, sums);
    free(values);
    return bq_wrap(status, "%s", module->name);
}

/* Returns how many weights they have. */
static double list_sources(const bq_checkpoint *checkpoint, const bq_model_options *options,
                           source **sources, size_t *count)
{
    const bq_module *module;
    bool quantized = false;
    for (size_t i = 0; (module = bq_checkpoint_module(checkpoint, i)); i++)
        quantized |= module->scheme->storage != BQ_STORAGE_PLAIN;
    bq_parts parts = bq_parts_of(checkpoint);
    double weights = 0;
    for (size_t i = 0; (module = bq_checkpoint_module(checkpoint, i)); i++) {
        bq_matrix matrix = { .name = (char *)module->name,
                             .scheme = *module->scheme,
                             .k = module->transposed ? module->n : module->k };
        bq_fate fate = bq_fate_of(&parts, options, quantized, &matrix);
        if (fate == BQ_UNQUANTIZED || fate >= BQ_ELSEWHERE)
            continue;
        bool changes = strcmp(bq_scheme_name(&matrix.scheme), bq_scheme_name(module->scheme)) != 0;
        BQ_APPEND(*sources, *count, ((source){ module, changes }));
        weights += (double)module->matrices * (double)module->n * (double)module->k;
    }
    bq_parts_free(&parts);
    return weights;
}

/* A band is taken whenever the share of all the bands so far adds up to one more. */
static bq_status sample(const source *sources, size_t count, double share, tally *sums)
{
    double owed = 0.5;
    for (const source *from = sources; from < sources + count; from++) {
        for (int64_t matrix = 0; matrix < from->module->matrices; matrix++) {
            for (int64_t first = 0; first < from->module->n && !bq_stop_signal; first += BAND) {
                owed += share;
                if (owed < 1)
                    continue;
                owed -= 1;
                BQ_TRY(add_band(from, matrix, first, sums));
            }
        }
    }
    return BQ_OK;
}

bq_status bq_model_error(const char *path, const bq_model_options *options, bq_weight_error *error)
{
    *error = (bq_weight_error){ NAN, NAN };
    bq_checkpoint *checkpoint = NULL;
    BQ_TRY(bq_checkpoint_open(path, &checkpoint));
    source *sources = NULL;
    size_t count = 0;
    double weights = list_sources(checkpoint, options, &sources, &count);
    tally sums = { .format = *options->format };
    bq_status status = sample(sources, count, fmin(1, SAMPLED_WEIGHTS / weights), &sums);
    if (status == BQ_OK && sums.value_squares > 0 && !bq_stop_signal)
        *error = (bq_weight_error){ sqrt(sums.error_squares / sums.value_squares),
                                    sums.weights / weights };
    free(sources);
    bq_checkpoint_close(checkpoint);
    return status;
}
