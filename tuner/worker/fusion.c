/*
 * What a fixture adds for the residual and for the halves of RMSNorm. The residual and x's squares
 * repeat with the period of x. What a call leaves for the next norm follows bit for bit from its y,
 * which has its own check, so the host compares the last rows with that.
 */
#include <stdlib.h>

#include "tuner/worker/harness.h"

enum { CHECKED_ROWS = 264, NAN_BYTE = 0xff }; /* more rows than the widest tile has */

static size_t square_bytes(int64_t rows, int64_t columns)
{
    return (size_t)(rows * bq_square_count(columns)) * sizeof(float);
}

static bq_status draw(const bq_fixture *fixture, size_t offset, size_t bytes, bq_pattern *pattern)
{
    *pattern = (bq_pattern){ malloc(bytes), bytes };
    if (!pattern->bytes)
        return bq_out_of_memory();
    bq_inputs_bias(&fixture->inputs, offset, pattern->bytes, bytes);
    return BQ_OK;
}

bq_status bq_fused_make(bq_harness *harness, bq_fixture *fixture)
{
    const bq_problem *problem = &fixture->problem;
    bq_fused *own = &fixture->fused;
    size_t row = bq_row_bytes(problem, problem->n);
    if (problem->residual)
        BQ_TRY(draw(fixture, 2 * row, (size_t)fixture->period * row, &own->residuals));
    if (problem->finishes_norm) {
        BQ_TRY(draw(fixture, 0, square_bytes(fixture->period, problem->k), &own->squares));
        bq_squares_draw(fixture->period, problem->k, (void *)own->squares.bytes);
    }
    if (!problem->starts_norm)
        return BQ_OK;
    BQ_TRY(draw(fixture, row, row, &own->gains));
    return bq_fixture_lay(harness, fixture, &own->gains, row, &own->gain);
}

static void free_rows(bq_harness *harness, bq_fused *own)
{
    void **memory[] = { &own->residual, &own->x_squares, &own->gained, &own->y_squares };
    for (size_t i = 0; i < BQ_COUNT(memory); i++) {
        bq_memory_free(harness->context, *memory[i]);
        *memory[i] = NULL;
    }
    own->rows = 0;
}

void bq_fused_free(bq_harness *harness, bq_fused *fused)
{
    free_rows(harness, fused);
    bq_memory_free(harness->context, fused->gain);
    free(fused->residuals.bytes);
    free(fused->squares.bytes);
    free(fused->gains.bytes);
}

/* The outputs have a row to spare, which shows a write past their end. */
bq_status bq_fused_reserve(bq_harness *harness, bq_fixture *fixture)
{
    const bq_problem *problem = &fixture->problem;
    bq_fused *own = &fixture->fused;
    int64_t rows = fixture->x_tokens + 1;
    if (!bq_problem_fuses(problem) || own->rows == rows)
        return BQ_OK;
    free_rows(harness, own); /* x has just moved too, so no call or graph uses them */
    size_t bytes = bq_row_bytes(problem, rows * problem->n);
    if (problem->residual)
        BQ_TRY(bq_fixture_lay(harness, fixture, &own->residuals, bytes, &own->residual));
    if (problem->finishes_norm)
        BQ_TRY(bq_fixture_lay(harness, fixture, &own->squares, square_bytes(rows, problem->k),
                              &own->x_squares));
    if (problem->starts_norm) {
        BQ_TRY(bq_memory_allocate(harness->context, bytes, &own->gained));
        BQ_TRY(
            bq_memory_allocate(harness->context, square_bytes(rows, problem->n), &own->y_squares));
        fixture->bytes += bytes;
    }
    own->rows = rows;
    return BQ_OK;
}

void bq_fused_add_operands(const bq_fixture *fixture, int64_t first, bq_args *args)
{
    const bq_problem *problem = &fixture->problem;
    const bq_fused *own = &fixture->fused;
    if (problem->residual)
        args->residual = (char *)own->residual + bq_row_bytes(problem, first * problem->n);
    if (problem->finishes_norm)
        args->x_squares = (float *)own->x_squares + first * bq_square_count(problem->k);
    args->gain = own->gain;
    args->gained = own->gained;
    args->y_squares = own->y_squares;
    bq_inputs_add_norm_constants(problem, args);
}

void bq_fused_on_host(const bq_fixture *fixture, bq_args *args)
{
    args->residual = fixture->fused.residuals.bytes;
    args->x_squares = (const void *)fixture->fused.squares.bytes;
    bq_inputs_add_norm_constants(&fixture->problem, args);
}

bq_status bq_fused_spoil(bq_harness *harness, const bq_fixture *fixture, int64_t tokens)
{
    const bq_problem *problem = &fixture->problem;
    if (!problem->starts_norm)
        return BQ_OK;
    BQ_TRY(harness->driver->fill(harness->device, fixture->fused.gained, NAN_BYTE,
                                 bq_row_bytes(problem, (tokens + 1) * problem->n),
                                 harness->stream));
    return harness->driver->fill(harness->device, fixture->fused.y_squares, NAN_BYTE,
                                 square_bytes(tokens + 1, problem->n), harness->stream);
}

static int64_t count_written(const unsigned char *bytes, size_t count)
{
    int64_t written = 0;
    for (size_t i = 0; i < count; i++)
        written += bytes[i] != NAN_BYTE;
    return written;
}

bq_status bq_fused_compare(bq_harness *harness, const bq_fixture *fixture, int64_t tokens,
                           int64_t *faults)
{
    const bq_problem *problem = &fixture->problem;
    if (!problem->starts_norm)
        return BQ_OK;
    size_t rows = (size_t)(tokens < CHECKED_ROWS ? tokens : CHECKED_ROWS),
           first = (size_t)tokens - rows;
    size_t row = bq_row_bytes(problem, problem->n), sums = square_bytes(1, problem->n);
    unsigned char *squares = malloc((rows + 1) * (sums + 2 * row));
    if (!squares)
        return bq_out_of_memory();
    unsigned char *gained = squares + (rows + 1) * sums, *y = gained + (rows + 1) * row;
    const struct {
        void *to;
        const char *from;
        size_t pitch, rows;
    } copies[] = { { squares, fixture->fused.y_squares, sums, rows + 1 },
                   { gained, fixture->fused.gained, row, rows + 1 },
                   { y, harness->output.start, row, rows } };
    bq_status status = BQ_OK;
    for (size_t i = 0; status == BQ_OK && i < BQ_COUNT(copies); i++)
        status =
            bq_memory_copy(harness->context, copies[i].to, copies[i].from + first * copies[i].pitch,
                           copies[i].rows * copies[i].pitch, harness->stream);
    bq_args fetched = BQ_INIT(bq_args, .tokens = (int64_t)rows, .y = y, .gained = gained,
                              .y_squares = (void *)squares, .gain = fixture->fused.gains.bytes);
    bq_inputs_add_norm_constants(problem, &fetched);
    if (status == BQ_OK)
        *faults += bq_norm_faults(problem, &fetched) + count_written(squares + rows * sums, sums) +
                   count_written(gained + rows * row, row);
    free(squares);
    return status;
}
