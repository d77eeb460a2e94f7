/* Regression on a model whose parameters are known: time = a + b * size, in logarithms. */
#include <math.h>
#include <stdlib.h>

#include "search/regression.h"
#include "tests/support/support.h"

enum { GROUPS = 40, EACH = 8, COUNT = GROUPS * EACH, PARAMETERS = 3 }; /* the third does nothing */

static double model(const double *parameters, size_t index)
{
    return log(exp(parameters[0]) + exp(parameters[1]) * pow(2, (double)(index % EACH) - 4));
}

static void predict(void *user, const double *parameters, size_t changed, double *predictions)
{
    for (size_t i = 0; i < COUNT; i++)
        predictions[i] = model(parameters, i);
}

static void parameters_are_recovered(void **state)
{
    static const struct {
        const char *name;
        double truth[2], drift, outliers, most, want[2];
    } cases[] = {
        { "already right", { 0, 0 }, 0, 0, 3, { 0, 0 } },
        { "far out", { 1, -1 }, 0, 0, 3, { 1, -1 } },
        { "under drifting clocks", { 1, -1 }, 0.1, 0, 3, { 1, -1 } },
        { "with a tenth three times as slow", { 1, -1 }, 0, 0.1, 3, { 1, -1 } },
        { "at a bound", { 0.52, 0 }, 0, 0, 0.5, { 0.5, 0 } },
    };
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        unsigned short seed[3] = { 4, 5, 6 };
        bq_observation seen[COUNT];
        double drift = 0;
        for (size_t i = 0; i < COUNT; i++) {
            drift = i % EACH ? drift : cases[c].drift * (2 * erand48(seed) - 1);
            double error =
                0.02 * (erand48(seed) - 0.5) + log(3) * (erand48(seed) < cases[c].outliers);
            seen[i] = (bq_observation){ i / EACH, model(cases[c].truth, i) + drift + error, 1 };
        }
        const double least[] = { -3, -3, -3 }, most[] = { cases[c].most, 3, 3 };
        double found[PARAMETERS] = { 0 }, draws[4][PARAMETERS], spreads[PARAMETERS] = { 0 };
        assert_true(
            bq_regress(&(bq_regression){ seen, COUNT, PARAMETERS, least, most, predict, NULL }, 12,
                       &(bq_solution){ found, 0.4, draws[0], 4 }));
        if (!(fabs(found[0] - cases[c].want[0]) < 0.04 &&
              fabs(found[1] - cases[c].want[1]) < 0.04 && found[2] == 0))
            fail_msg("%s: got %g, %g and %g", cases[c].name, found[0], found[1], found[2]);
        for (size_t i = 0; i < 4 * PARAMETERS; i++)
            spreads[i % PARAMETERS] +=
                fabs(draws[i / PARAMETERS][i % PARAMETERS] - found[i % PARAMETERS]);
        if (!(spreads[2] > 3 * spreads[1]))
            fail_msg("%s: the draws vary what is known as much as what is not", cases[c].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(parameters_are_recovered) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
