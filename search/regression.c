/*
 * Levenberg-Marquardt on a Student's t likelihood, with a normal prior on each parameter and on
 * each group's offset. The offsets are eliminated group by group, so the system is only as large as
 * the parameters are many.
 *
 * Two scales are learnt along the way. That of the residuals is their median, so a wrong start
 * calls nothing an outlier and a good fit ignores a spilling kernel. That of the prior follows
 * MacKay's evidence rule: where the measured parameters turn out near 0, so do the others.
 */
#include "search/regression.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FREEDOM 3.0 /* of the t distribution */
#define OFFSET_DEVIATION 0.1
#define LEAST_SCALE 0.02
#define LEAST_BREADTH 0.1
#define MOST_BREADTH 0.8
#define DIFFERENCE 0.01 /* for derivatives */
#define LONGEST_STEP 0.7
#define CONVERGED 0.05 /* a step that gains less log likelihood than this is the last */
#define TRIES 6

typedef struct solver {
    const bq_regression *problem;
    size_t width;
    double scale, breadth, damping;
    double *predictions, *trial, *weights, *residuals; /* [observation] */
    double *slopes;                                    /* [observation][parameter] */
    double *curvature, *factor;                        /* [parameter][parameter], lower halves */
    double *gradient, *step, *moved, *sums;            /* [parameter] */
    size_t *nonzero;
} solver;

static size_t group_end(const bq_regression *problem, size_t first)
{
    size_t end = first + 1;
    while (end < problem->count &&
           problem->observations[end].group == problem->observations[first].group)
        end++;
    return end;
}

/* Leaves the group's residuals and robust weights, and returns its share of the loss. */
static double weigh_group(solver *self, const double *predictions, size_t first, size_t end)
{
    const bq_observation *seen = self->problem->observations;
    double variance = self->scale * self->scale, offset = 0, loss = 0;
    for (int pass = 0; pass < 5; pass++) {
        double sum = 0, total = 1 / (OFFSET_DEVIATION * OFFSET_DEVIATION);
        for (size_t i = first; i < end; i++) {
            double error = seen[i].value - predictions[i], excess = pass ? error - offset : 0;
            self->weights[i] = seen[i].weight / (variance + excess * excess / FREEDOM);
            sum += self->weights[i] * error;
            total += self->weights[i];
        }
        offset = sum / total;
    }
    for (size_t i = first; i < end; i++) {
        double residual = self->residuals[i] = seen[i].value - predictions[i] - offset;
        loss += seen[i].weight * FREEDOM * log1p(residual * residual / (FREEDOM * variance));
    }
    return (loss + offset * offset / (OFFSET_DEVIATION * OFFSET_DEVIATION)) / 2;
}

static double weigh(solver *self, const double *parameters, const double *predictions)
{
    double loss = 0;
    for (size_t first = 0, end = 0; first < self->problem->count; first = end) {
        end = group_end(self->problem, first);
        loss += weigh_group(self, predictions, first, end);
    }
    for (size_t j = 0; j < self->width; j++)
        loss += parameters[j] * parameters[j] / (2 * self->breadth * self->breadth);
    return loss;
}

/* The weighted median, by bisection, of the residuals of groups that have something to compare. */
static double typical_residual(const solver *self)
{
    const bq_observation *seen = self->problem->observations;
    double low = LEAST_SCALE, high = 2;
    for (int pass = 0; pass < 10; pass++) {
        double middle = sqrt(low * high), balance = 0;
        for (size_t i = 1; i < self->problem->count; i++)
            if (seen[i].group == seen[i - 1].group)
                balance += copysign(seen[i].weight, 1.5 * fabs(self->residuals[i]) - middle);
        *(balance > 0 ? &low : &high) = middle;
    }
    return high;
}

static void differentiate(solver *self, const double *parameters)
{
    const bq_regression *problem = self->problem;
    memcpy(self->moved, parameters, self->width * sizeof(double));
    for (size_t j = 0; j < self->width; j++) {
        memcpy(self->trial, self->predictions, problem->count * sizeof(double));
        self->moved[j] += DIFFERENCE;
        problem->predict(problem->user, self->moved, j, self->trial);
        self->moved[j] = parameters[j];
        for (size_t i = 0; i < problem->count; i++)
            self->slopes[i * self->width + j] =
                (self->trial[i] - self->predictions[i]) / DIFFERENCE;
    }
}

static void add_square(solver *self, const double *row, double weight)
{
    size_t count = 0;
    for (size_t j = 0; j < self->width; j++)
        if (row[j] != 0)
            self->nonzero[count++] = j;
    for (const size_t *j = self->nonzero; j < self->nonzero + count; j++)
        for (const size_t *k = self->nonzero; k <= j; k++)
            self->curvature[*j * self->width + *k] += weight * row[*j] * row[*k];
}

static void build_equations(solver *self, const double *parameters)
{
    size_t width = self->width;
    memset(self->curvature, 0, width * width * sizeof(double));
    for (size_t j = 0; j < width; j++) {
        self->curvature[j * width + j] = 1 / (self->breadth * self->breadth);
        self->gradient[j] = -parameters[j] / (self->breadth * self->breadth);
    }
    for (size_t first = 0, end = 0; first < self->problem->count; first = end) {
        end = group_end(self->problem, first);
        double total = 1 / (OFFSET_DEVIATION * OFFSET_DEVIATION);
        memset(self->sums, 0, width * sizeof(double));
        for (size_t i = first; i < end; i++) {
            const double *row = self->slopes + i * width;
            add_square(self, row, self->weights[i]);
            total += self->weights[i];
            for (size_t j = 0; j < width; j++) {
                self->sums[j] += self->weights[i] * row[j];
                self->gradient[j] += self->weights[i] * self->residuals[i] * row[j];
            }
        }
        add_square(self, self->sums, -1 / total);
    }
}

/* Cholesky's. The prior keeps the curvature positive definite. */
static void factorise(solver *self, double damping)
{
    size_t width = self->width;
    for (size_t j = 0; j < width; j++) {
        double *row = self->factor + j * width;
        for (size_t k = 0; k <= j; k++) {
            const double *other = self->factor + k * width;
            double sum = self->curvature[j * width + k];
            for (size_t m = 0; m < k; m++)
                sum -= row[m] * other[m];
            row[k] = k < j ? sum / other[k] : sqrt(fmax(sum + damping, 1e-9));
        }
    }
}

static void solve_lower(const solver *self, double *values)
{
    for (size_t j = 0; j < self->width; j++) {
        for (size_t k = 0; k < j; k++)
            values[j] -= self->factor[j * self->width + k] * values[k];
        values[j] /= self->factor[j * self->width + j];
    }
}

static void solve_upper(const solver *self, double *values)
{
    for (size_t j = self->width; j-- > 0;) {
        values[j] /= self->factor[j * self->width + j];
        for (size_t k = 0; k < j; k++)
            values[k] -= self->factor[j * self->width + k] * values[j];
    }
}

static void move(const solver *self, const double *from, double longest, double *to)
{
    for (size_t j = 0; j < self->width; j++)
        to[j] = fmin(
            fmax(from[j] + fmin(fmax(self->step[j], -longest), longest), self->problem->least[j]),
            self->problem->most[j]);
}

/* Returns what it gained, or 0. */
static double descend(solver *self, double *parameters, double loss)
{
    const bq_regression *problem = self->problem;
    for (int tries = 0; tries < TRIES; tries++) {
        factorise(self, self->damping);
        memcpy(self->step, self->gradient, self->width * sizeof(double));
        solve_lower(self, self->step);
        solve_upper(self, self->step);
        move(self, parameters, LONGEST_STEP, self->moved);
        problem->predict(problem->user, self->moved, BQ_EVERY_PARAMETER, self->trial);
        double gain = loss - weigh(self, self->moved, self->trial);
        if (gain > 0) {
            memcpy(parameters, self->moved, self->width * sizeof(double));
            memcpy(self->predictions, self->trial, problem->count * sizeof(double));
            self->damping /= 4;
            return gain;
        }
        self->damping = 6 * self->damping + 2;
    }
    return 0;
}

/* The squares of the parameters, over the number of them that the observations determine. */
static void learn_breadth(solver *self, const double *parameters)
{
    factorise(self, 0);
    double prior = self->breadth * self->breadth, squares = 2 * prior, determined = 2;
    for (size_t j = 0; j < self->width; j++) {
        if (parameters[j] == 0)
            continue;
        memset(self->step, 0, self->width * sizeof(double));
        self->step[j] = 1;
        solve_lower(self, self->step);
        determined += 1;
        for (size_t k = j; k < self->width; k++)
            determined -= self->step[k] * self->step[k] / prior;
        squares += parameters[j] * parameters[j];
    }
    self->breadth = fmin(fmax(sqrt(squares / determined), LEAST_BREADTH), MOST_BREADTH);
}

/* From Laplace's approximation of the posterior, in pairs that lie opposite each other. */
static void draw(solver *self, bq_solution *solution)
{
    unsigned short seed[3] = { (unsigned short)self->problem->count, 1, 2 };
    for (size_t d = 0; d < solution->draw_count; d++) {
        for (size_t j = 0; j < self->width; j++)
            self->step[j] = d % 2 ? -self->step[j] : sqrt(12) * (erand48(seed) - 0.5);
        if (d % 2 == 0)
            solve_upper(self, self->step);
        move(self, solution->parameters, INFINITY, solution->draws + d * self->width);
    }
}

static void iterate(solver *self, int steps, bq_solution *solution)
{
    double *parameters = solution->parameters, gain = INFINITY;
    self->problem->predict(self->problem->user, parameters, BQ_EVERY_PARAMETER, self->predictions);
    for (int step = 0; step < steps && gain > CONVERGED; step++) {
        weigh(self, parameters, self->predictions);
        self->scale = typical_residual(self);
        double loss = weigh(self, parameters, self->predictions);
        differentiate(self, parameters);
        build_equations(self, parameters);
        gain = descend(self, parameters, loss);
        learn_breadth(self, parameters);
    }
    solution->breadth = self->breadth;
    draw(self, solution);
}

bool bq_regress(const bq_regression *regression, int steps, bq_solution *solution)
{
    size_t count = regression->count, width = regression->parameter_count;
    solver self = { regression, width, .scale = 0.2, .breadth = solution->breadth, .damping = 4 };
    const struct {
        double **array;
        size_t count;
    } parts[] = {
        { &self.predictions, count },    { &self.trial, count },
        { &self.weights, count },        { &self.residuals, count },
        { &self.slopes, count * width }, { &self.curvature, width * width },
        { &self.factor, width * width }, { &self.gradient, width },
        { &self.step, width },           { &self.moved, width },
        { &self.sums, width },
    };
    enum { PARTS = sizeof parts / sizeof *parts };
    self.nonzero = calloc(width + 1, sizeof *self.nonzero);
    bool obtained = self.nonzero != NULL;
    for (size_t i = 0; i < PARTS; i++) {
        *parts[i].array = calloc(parts[i].count + 1, sizeof(double));
        obtained = obtained && *parts[i].array;
    }
    if (obtained)
        iterate(&self, steps, solution);
    for (size_t i = 0; i < PARTS; i++)
        free(*parts[i].array);
    free(self.nonzero);
    return obtained;
}
