/*
 * The strategies. Each gives every candidate a merit, and asks for the open one with the most.
 *
 * The Gaussian process (GP) fits one of two things. With priors, it fits how wrong they are, as
 * log(prior / time), so a good cost model needs few trials and a bad one is corrected. Without, it
 * fits the root of speed, cut off below the median, which spends no effort on telling slow
 * candidates from very slow ones. Merit is an optimistic prediction. Telling only records; the GP
 * catches up when it is next needed.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "search/gp.h"
#include "search/stats.h"

const bq_search_settings bq_search_defaults = {
    .reach = 1.5, .roundness = 0.8, .optimism = 3, .floor = 1
};

enum { RANDOM_STARTS = 10 }; /* trials before the GP is trusted, where there are no priors */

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
    float *merits;     /* from the GP, once it is trusted */
    float *lots;       /* the merits until then, or for ever if there is no GP */
    float *scratch;    /* for bq_search_wanted */
    int64_t *balances; /* [group]: failures that successes excuse, less failures */
    size_t told, successes;
    double best_time;

    bq_gp gp;
    bool stale;
    double centre;    /* taken off the GP's targets */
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
    return search->gp.features.least_prior > 0;
}

static void draw_lots(bq_search *search, uint64_t seed)
{
    bool by_prior = search->kind == BQ_SEARCH_EXHAUSTIVE ||
                    (search->kind == BQ_SEARCH_BAYESIAN && has_priors(search));
    for (size_t i = 0; i < search->count; i++)
        search->lots[i] = by_prior ? -search->gp.features.log_priors[i] : draw(&seed);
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
    if (!bq_gp_init(&search->gp, settings, candidates, count) || !search->states ||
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
    bq_gp_free(&search->gp);
    free(search->states);
    free(search->times);
    free(search->merits);
    free(search->lots);
    free(search->scratch);
    free(search->balances);
    free(search);
}

/* The GP's view of a time: more is faster. */
static double to_speed(const bq_search *search, double time)
{
    if (has_priors(search))
        return log(search->gp.features.least_prior) - log(time);
    return sqrt(search->best_time / time);
}

static double to_time(const bq_search *search, double speed)
{
    if (has_priors(search))
        return search->gp.features.least_prior * exp(-speed);
    return search->best_time / pow(fmax(speed, 1e-3), 2);
}

/*
 * Winners often lie just inside a resource limit, so a failure says nothing of its neighbours'
 * speed. Where there are priors it stays out of the GP, and only a group that does little but
 * fail is marked down. Without priors, a failure counts as a middling result.
 */
static float handicap(const bq_search *search, size_t index)
{
    int64_t excess = -search->balances[search->gp.features.groups[index]] - EXCUSED_FAILURES;
    return has_priors(search) && excess > 0 ? (float)(FAILURE_PENALTY * (double)excess) : 0;
}

static double predicted_speed(const bq_search *search, size_t index)
{
    return search->centre + search->gp.means[index] - search->gp.features.log_priors[index] -
           handicap(search, index);
}

/* A wild miss of a prior, as from spilled registers, is cut short lest all priors look wild. */
static void set_targets(bq_search *search)
{
    bq_gp *gp = &search->gp;
    double good[BQ_GP_CAPACITY];
    size_t good_count = 0;
    for (size_t i = 0; i < gp->point_count; i++) {
        size_t index = gp->points[i];
        gp->targets[i] = NAN;
        if (search->states[index] != TOLD)
            continue;
        gp->targets[i] = -INFINITY;
        if (isfinite(search->times[index]))
            gp->targets[i] = good[good_count++] =
                to_speed(search, search->times[index]) + gp->features.log_priors[index];
    }
    search->centre = good_count ? bq_median(good, good_count) : 0;
    double lowest =
        has_priors(search) ? -OUTLIER_LIMIT : search->centre * (search->settings.floor - 1);
    for (size_t i = 0; i < gp->point_count; i++)
        if (!isnan(gp->targets[i]))
            gp->targets[i] =
                isinf(gp->targets[i]) ? 0 : fmax(gp->targets[i] - search->centre, lowest);
}

static bool uses_gp(const bq_search *search)
{
    return search->kind == BQ_SEARCH_BAYESIAN && search->successes > 0;
}

static void catch_up(bq_search *search)
{
    bq_gp *gp = &search->gp;
    if (!search->stale || !uses_gp(search))
        return;
    search->stale = false;
    set_targets(search);
    bq_gp_update(gp);

    double results = 0;
    for (size_t i = 0; i < gp->point_count; i++)
        results += !isnan(gp->targets[i]);
    double assumed = has_priors(search) ? PRIOR_TRIALS : 0.1; /* without, just enough to start */
    search->deviation = sqrt((gp->surprise + assumed * PRIOR_DEVIATION * PRIOR_DEVIATION) /
                             (fmax(results - 1, 0) + assumed));
    double optimism = has_priors(search) ? PRIOR_OPTIMISM : search->settings.optimism;
    float bonus = (float)(optimism * search->deviation);
    for (size_t i = 0; i < search->count; i++)
        search->merits[i] =
            gp->means[i] - gp->features.log_priors[i] + bonus * sqrtf(gp->variances[i]);
    for (size_t i = 0; has_priors(search) && i < search->count; i++)
        search->merits[i] -= handicap(search, i);
}

static const float *current_merits(bq_search *search)
{
    if (!uses_gp(search) || (!has_priors(search) && search->told < RANDOM_STARTS))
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

/* Makes room in a full GP: it keeps the fastest half of its points, and the newest quarter. */
static void thin_points(bq_search *search)
{
    bq_gp *gp = &search->gp;
    double times[BQ_GP_CAPACITY];
    for (size_t i = 0; i < BQ_GP_CAPACITY; i++)
        times[i] = search->states[gp->points[i]] == TOLD ? search->times[gp->points[i]] : INFINITY;
    double middle = bq_median(times, BQ_GP_CAPACITY);
    gp->point_count = 0;
    for (size_t i = 0; i < BQ_GP_CAPACITY; i++)
        if (times[i] < middle || i >= BQ_GP_CAPACITY - BQ_GP_CAPACITY / 4)
            gp->points[gp->point_count++] = gp->points[i];
    bq_gp_reset(gp);
}

static void add_point(bq_search *search, size_t index)
{
    bq_gp *gp = &search->gp;
    if (gp->point_count == BQ_GP_CAPACITY)
        thin_points(search);
    gp->points[gp->point_count++] = index;
}

static bool belongs_in_gp(const bq_search *search, size_t index)
{
    if (search->kind != BQ_SEARCH_BAYESIAN || search->states[index] == OPEN)
        return false;
    return search->states[index] == ASKED || isfinite(search->times[index]) || !has_priors(search);
}

static void set_state(bq_search *search, size_t index, trial_state state, double time)
{
    bool belonged = belongs_in_gp(search, index);
    search->states[index] = (uint8_t)state;
    search->times[index] = time;
    search->stale = true;
    bool belongs = belongs_in_gp(search, index);
    if (belongs && !belonged)
        add_point(search, index);
    if (belonged && !belongs)
        bq_gp_remove(&search->gp, index);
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
    search->balances[search->gp.features.groups[index]] +=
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

    const bq_gp *gp = &search->gp;
    double best = to_speed(search, search->best_time), most = 0;
    for (size_t i = 0; i < search->count; i++) {
        if (!is_open(search, allowed, i))
            continue;
        double lead = predicted_speed(search, i) - best;
        double deviation = search->deviation * sqrtf(gp->variances[i] + BQ_GP_NOISE);
        /* The excess is at most this, which spares most candidates the special functions. */
        if (fmax(lead, 0) + deviation * 0.4 > most && lead > -4 * deviation)
            most = fmax(most, expected_excess(lead, deviation));
    }
    return fmax(1 - to_time(search, best + most) / search->best_time, 1e-9);
}
