/*
 * With L the Cholesky factor of the points' covariance, we keep V = inverse(L) K(points, all). A
 * new point adds one row to each and leaves the others alone, a candidate's variance is its prior
 * variance less the squares of its column, and its mean is that column times inverse(L) targets.
 * So a trial costs points x candidates, with no matrix to invert, and targets may be rescaled at
 * will. A trial under way is believed to land on its prediction: it moves no mean, but narrows the
 * variance near it, which spreads outstanding asks apart.
 */
#include "search/gp.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool bq_gp_init(bq_gp *gp, const bq_search_settings *settings,
                const bq_search_candidate *candidates, size_t count)
{
    size_t capacity = count < BQ_GP_CAPACITY ? count : BQ_GP_CAPACITY;
    *gp = (bq_gp){ .means = calloc(count + 1, sizeof(float)),
                   .variances = calloc(count + 1, sizeof(float)),
                   .rows = malloc((capacity * count + 1) * sizeof(float)),
                   .factor = malloc((capacity * (capacity + 1) / 2 + 1) * sizeof(float)) };
    if (!bq_features_init(&gp->features, settings, candidates, count) || !gp->means ||
        !gp->variances || !gp->rows || !gp->factor)
        return false;
    bq_gp_reset(gp);
    return true;
}

void bq_gp_free(bq_gp *gp)
{
    bq_features_free(&gp->features);
    free(gp->means);
    free(gp->variances);
    free(gp->rows);
    free(gp->factor);
}

void bq_gp_reset(bq_gp *gp)
{
    gp->factored = 0;
    for (size_t i = 0; i < gp->features.count; i++)
        gp->variances[i] = bq_features_variance(&gp->features, i);
}

void bq_gp_remove(bq_gp *gp, size_t index)
{
    size_t point = 0;
    while (point < gp->point_count && gp->points[point] != index)
        point++;
    if (point == gp->point_count)
        return;
    memmove(gp->points + point, gp->points + point + 1,
            (--gp->point_count - point) * sizeof *gp->points);
    if (point < gp->factored)
        bq_gp_reset(gp);
}

static float *factor_row(const bq_gp *gp, size_t point)
{
    return gp->factor + point * (point + 1) / 2;
}

/* sums += scale * (amounts . rows), four rows at a time to spare loads and stores of the sums. */
BQ_WIDE static void add_rows(float *restrict sums, float scale, const float *amounts,
                             const float *rows, size_t row_count, size_t count)
{
    size_t row = 0;
    for (; row + 4 <= row_count; row += 4) {
        const float *a = amounts + row, *r = rows + row * count;
        for (size_t i = 0; i < count; i++)
            sums[i] += scale * ((a[0] * r[i] + a[1] * r[count + i]) +
                                (a[2] * r[2 * count + i] + a[3] * r[3 * count + i]));
    }
    for (; row < row_count; row++)
        for (size_t i = 0; i < count; i++)
            sums[i] += scale * amounts[row] * rows[row * count + i];
}

static void factor_next_point(bq_gp *gp)
{
    size_t count = gp->features.count, point = gp->factored++;
    size_t index = gp->points[point];
    float *factor = factor_row(gp, point), *row = gp->rows + point * count;
    for (size_t i = 0; i < point; i++)
        factor[i] = gp->rows[i * count + index];
    factor[point] = sqrtf(gp->variances[index] + BQ_GP_NOISE);

    bq_features_covariances(&gp->features, index, row);
    add_rows(row, -1, factor, gp->rows, point, count);
    float scale = 1 / factor[point], *variances = gp->variances;
    for (size_t i = 0; i < count; i++) {
        row[i] *= scale;
        float left = variances[i] - row[i] * row[i];
        variances[i] = left > 0 ? left : 0;
    }
}

void bq_gp_update(bq_gp *gp)
{
    while (gp->factored < gp->point_count)
        factor_next_point(gp);

    float errors[BQ_GP_CAPACITY];
    gp->surprise = 0;
    for (size_t point = 0; point < gp->point_count; point++) {
        const float *factor = factor_row(gp, point);
        double error = gp->targets[point];
        for (size_t i = 0; i < point; i++)
            error -= (double)factor[i] * errors[i];
        error = isnan(error) ? 0 : error / factor[point];
        errors[point] = (float)error;
        gp->surprise += error * error;
    }
    memset(gp->means, 0, gp->features.count * sizeof *gp->means);
    add_rows(gp->means, 1, errors, gp->rows, gp->point_count, gp->features.count);
}
