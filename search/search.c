/*
 * The strategies. Each gives every candidate a merit, and asks for the open one with the most.
 *
 * The model fits one of two things. With priors, it fits how wrong they are, as log(prior / time),
 * so a good cost model needs few trials and a bad one is corrected. Without, it fits the root of
 * speed, cut off below the median, which spends no effort on telling slow candidates from very slow
 * ones. Merit is an optimistic prediction. Telling only records; the model catches up when it is
 * next needed.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "search/model.h"
#include "search/stats.h"

const bq_search_settings bq_search_defaults = {
    .reach = 1.5, .roundness = 0.8, .optimism = 3, .floor = 1
};

enum { RANDOM_STARTS = 10 }; /* trials before the model is trusted, where there are no priors */

enum { EXCUSED_FAILURES = 5, EXCUSED_PER_SUCCESS = 4 }; /* in each group */

#define PRIOR_OPTIMISM 1.5
/* What is assumed of priors until trials say otherwise, and how many trials that is worth. */
#define PRIOR_DEVIATION 0.25
#define PRIOR_TRIALS 8.0
/* In log time, against the typical error of the priors. */
#define OUTLIER_LIMIT 0.7
#define FAILURE_PENALTY 0.05 /* for each failure of a group that is not excused */

typedef enum trial_state { OPEN, ASKED, TOLD } trial_state;

struct bq_search {
    bq_search_kind kind;
    bq_search_settings settings;
    size_t count;
    uint8_t *states;
    double *times;     /* of those told; INFINITY for a failure */
    float *merits;     /* from the model, once it is trusted */
    float *lots;       /* the merits until then, or for ever if there is no model */
    float *scratch;    /* for bq_search_wanted */
    int64_t *balances; /* [group]: failures that successes excuse, less failures */
    size_t told, successes;
    double best_time;

    bq_model model;
    bool stale;
    double centre;    /* taken off the model's targets */
    double deviation; /* of the process */
};

const char *const bq_search_kind_names[BQ_SEARCH_KINDS] = { "model", "random", "exhaustive" };

/* SplitMix64, as a fraction of 1. */
static float draw(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return (float)((bits ^ (bits >> 31)) >> 40) * 0x1p-24f;
}

static bool has_priors(const bq_search *search)
{
    return search->model.features.least_prior > 0;
}

static void draw_lots(bq_search *search, uint64_t seed)
{
    bool by_prior = search->kind == BQ_SEARCH_EXHAUSTIVE ||
                    (search->kind == BQ_SEARCH_MODEL && has_priors(search));
    for (size_t i = 0; i < search->count; i++)
        search->lots[i] = by_prior ? -search->model.features.log_priors[i] : draw(&seed);
}

bq_search *bq_search_create_with(const bq_search_settings *settings, bq_search_kind kind,
                                 uint64_t seed, const bq_search_candidate *candidates, size_t count)
{
    bq_search *search = malloc(sizeof *search);
    if (!search)
        return NULL;
    *search = (bq_search){ .kind = kind,
                           .settings = *settings,
                           .count = count,
                           .states = calloc(count + 1, sizeof(uint8_t)),
                           .times = calloc(count + 1, sizeof(double)),
                           .merits = calloc(count + 1, sizeof(float)),
                           .lots = calloc(count + 1, sizeof(float)),
                           .scratch = calloc(count + 1, sizeof(float)),
                           .balances = calloc(count + 1, sizeof(int64_t)),
                           .best_time = INFINITY };
    if (!bq_model_init(&search->model, settings, candidates, count) || !search->states ||
        !search->times || !search->merits || !search->lots || !search->scratch ||
        !search->balances) {
        bq_search_destroy(search);
        return NULL;
    }
    draw_lots(search, seed);
    return search;
}

bq_search *bq_search_create(bq_search_kind kind, uint64_t seed,
                            const bq_search_candidate *candidates, size_t count)
{
    return bq_search_create_with(&bq_search_defaults, kind, seed, candidates, count);
}

void bq_search_destroy(bq_search *search)
{
    if (!search)
        return;
    bq_model_free(&search->model);
    free(search->states);
    free(search->times);
    free(search->merits);
    free(search->lots);
    free(search->scratch);
    free(search->balances);
    free(search);
}

/* The model's view of a time: more is faster. */
static double to_speed(const bq_search *search, double time)
{
    if (has_priors(search))
        return log(search->model.features.least_prior) - log(time);
    return sqrt(search->best_time / time);
}

static double to_time(const bq_search *search, double speed)
{
    if (has_priors(search))
        return search->model.features.least_prior * exp(-speed);
    return search->best_time / pow(fmax(speed, 1e-3), 2);
}

/*
 * Winners often lie just inside a resource limit, so a failure says nothing of its neighbours'
 * speed. Where there are priors it stays out of the model, and only a group that does little but
 * fail is marked down. Without priors, a failure counts as a middling result.
 */
static float handicap(const bq_search *search, size_t index)
{
    int64_t excess = -search->balances[search->model.features.groups[index]] - EXCUSED_FAILURES;
    return has_priors(search) && excess > 0 ? (float)(FAILURE_PENALTY * (double)excess) : 0;
}

static double predicted_speed(const bq_search *search, size_t index)
{
    return search->centre + search->model.means[index] - search->model.features.log_priors[index] -
           handicap(search, index);
}

/* A wild miss of a prior, as from spilled registers, is cut short lest all priors look wild. */
static void set_targets(bq_search *search)
{
    bq_model *model = &search->model;
    double good[BQ_MODEL_CAPACITY];
    size_t good_count = 0;
    for (size_t i = 0; i < model->point_count; i++) {
        size_t index = model->points[i];
        model->targets[i] = NAN;
        if (search->states[index] != TOLD)
            continue;
        model->targets[i] = -INFINITY;
        if (isfinite(search->times[index]))
            model->targets[i] = good[good_count++] =
                to_speed(search, search->times[index]) + model->features.log_priors[index];
    }
    search->centre = good_count ? bq_median(good, good_count) : 0;
    double lowest =
        has_priors(search) ? -OUTLIER_LIMIT : search->centre * (search->settings.floor - 1);
    for (size_t i = 0; i < model->point_count; i++)
        if (!isnan(model->targets[i]))
            model->targets[i] =
                isinf(model->targets[i]) ? 0 : fmax(model->targets[i] - search->centre, lowest);
}

static bool is_modelled(const bq_search *search)
{
    return search->kind == BQ_SEARCH_MODEL && search->successes > 0;
}

static void catch_up(bq_search *search)
{
    bq_model *model = &search->model;
    if (!search->stale || !is_modelled(search))
        return;
    search->stale = false;
    set_targets(search);
    bq_model_update(model);

    double results = 0;
    for (size_t i = 0; i < model->point_count; i++)
        results += !isnan(model->targets[i]);
    double assumed = has_priors(search) ? PRIOR_TRIALS : 0.1; /* without, just enough to start */
    search->deviation = sqrt((model->surprise + assumed * PRIOR_DEVIATION * PRIOR_DEVIATION) /
                             (fmax(results - 1, 0) + assumed));
    double optimism = has_priors(search) ? PRIOR_OPTIMISM : search->settings.optimism;
    float bonus = (float)(optimism * search->deviation);
    for (size_t i = 0; i < search->count; i++)
        search->merits[i] =
            model->means[i] - model->features.log_priors[i] + bonus * sqrtf(model->variances[i]);
    for (size_t i = 0; has_priors(search) && i < search->count; i++)
        search->merits[i] -= handicap(search, i);
}

static const float *current_merits(bq_search *search)
{
    if (!is_modelled(search) || (!has_priors(search) && search->told < RANDOM_STARTS))
        return search->lots;
    catch_up(search);
    return search->merits;
}

static bool is_open(const bq_search *search, const bool *allowed, size_t index)
{
    return search->states[index] == OPEN && (!allowed || allowed[index]);
}

static size_t most_meriting(const bq_search *search, const float *merits, const bool *allowed)
{
    size_t best = BQ_SEARCH_NONE;
    float most = -INFINITY;
    for (size_t i = 0; i < search->count; i++) {
        if (merits[i] > most && is_open(search, allowed, i)) {
            best = i;
            most = merits[i];
        }
    }
    return best;
}

/* Makes room in a full model: it keeps the fastest half of its points, and the newest quarter. */
static void thin_points(bq_search *search)
{
    bq_model *model = &search->model;
    double times[BQ_MODEL_CAPACITY];
    for (size_t i = 0; i < BQ_MODEL_CAPACITY; i++)
        times[i] =
            search->states[model->points[i]] == TOLD ? search->times[model->points[i]] : INFINITY;
    double middle = bq_median(times, BQ_MODEL_CAPACITY);
    model->point_count = 0;
    for (size_t i = 0; i < BQ_MODEL_CAPACITY; i++)
        if (times[i] < middle || i >= BQ_MODEL_CAPACITY - BQ_MODEL_CAPACITY / 4)
            model->points[model->point_count++] = model->points[i];
    bq_model_reset(model);
}

static void add_point(bq_search *search, size_t index)
{
    bq_model *model = &search->model;
    if (model->point_count == BQ_MODEL_CAPACITY)
        thin_points(search);
    model->points[model->point_count++] = index;
}

static bool belongs_in_model(const bq_search *search, size_t index)
{
    if (search->kind != BQ_SEARCH_MODEL || search->states[index] == OPEN)
        return false;
    return search->states[index] == ASKED || isfinite(search->times[index]) || !has_priors(search);
}

static void set_state(bq_search *search, size_t index, trial_state state, double time)
{
    bool belonged = belongs_in_model(search, index);
    search->states[index] = (uint8_t)state;
    search->times[index] = time;
    search->stale = true;
    bool belongs = belongs_in_model(search, index);
    if (belongs && !belonged)
        add_point(search, index);
    if (belonged && !belongs)
        bq_model_remove(&search->model, index);
}

size_t bq_search_ask(bq_search *search, const bool *allowed)
{
    size_t index = most_meriting(search, current_merits(search), allowed);
    if (index != BQ_SEARCH_NONE)
        set_state(search, index, ASKED, NAN);
    return index;
}

/* Counts a candidate's result in (1) or out again (-1). */
static void count_result(bq_search *search, size_t index, int sign)
{
    bool success = isfinite(search->times[index]);
    search->told += (size_t)sign;
    search->successes += success ? (size_t)sign : 0;
    search->balances[search->model.features.groups[index]] +=
        success ? EXCUSED_PER_SUCCESS * sign : -sign;
}

void bq_search_tell(bq_search *search, size_t index, double time)
{
    bool again = search->states[index] == TOLD;
    if (again)
        count_result(search, index, -1);
    set_state(search, index, TOLD, time > 0 ? time : INFINITY);
    count_result(search, index, 1);
    search->best_time = again ? INFINITY : fmin(search->best_time, search->times[index]);
    for (size_t i = 0; again && i < search->count; i++)
        if (search->states[i] == TOLD)
            search->best_time = fmin(search->best_time, search->times[i]);
}

size_t bq_search_wanted(bq_search *search, const bool *allowed, const size_t *kernels,
                        size_t *wanted, size_t limit)
{
    float *merits = memcpy(search->scratch, current_merits(search), search->count * sizeof(float));
    size_t found = 0;
    while (found < limit) {
        size_t index = most_meriting(search, merits, allowed);
        if (index == BQ_SEARCH_NONE)
            break;
        wanted[found++] = index;
        merits[index] = -INFINITY;
        for (size_t i = 0; kernels && i < search->count; i++)
            if (kernels[i] == kernels[index])
                merits[i] = -INFINITY;
    }
    return found;
}

/* The mean of max(0, x), for x normal. */
static double expected_excess(double mean, double deviation)
{
    double z = mean / deviation;
    return mean * erfc(-z * M_SQRT1_2) / 2 + deviation * exp(-z * z / 2) / sqrt(2 * M_PI);
}

double bq_search_gain(bq_search *search, const bool *allowed)
{
    size_t open = 0;
    for (size_t i = 0; i < search->count; i++)
        open += is_open(search, allowed, i);
    if (open == 0 || search->successes == 0)
        return open > 0;
    if (current_merits(search) == search->lots)
        return (double)open / (double)search->count;

    const bq_model *model = &search->model;
    double best = to_speed(search, search->best_time), most = 0;
    for (size_t i = 0; i < search->count; i++) {
        if (!is_open(search, allowed, i))
            continue;
        double lead = predicted_speed(search, i) - best;
        double deviation = search->deviation * sqrtf(model->variances[i] + BQ_MODEL_NOISE);
        /* The excess is at most this, which spares most candidates the special functions. */
        if (fmax(lead, 0) + deviation * 0.4 > most && lead > -4 * deviation)
            most = fmax(most, expected_excess(lead, deviation));
    }
    return fmax(1 - to_time(search, best + most) / search->best_time, 1e-9);
}
