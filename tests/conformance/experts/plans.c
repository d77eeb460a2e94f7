/*
 * The plans that an example tries. The sample follows from the example and the seed alone, so a
 * rehearsal on zeros, on every processor, loads the very kernels that the test will want.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "conformance.h"

enum { MOST_THREADS = 64, TRIES_PER_PLAN = 5 };

bool is_chosen(const char *family)
{
    for (char **name = chosen.families; *name; name++)
        if (strcmp(*name, family) == 0)
            return true;
    return !*chosen.families;
}

static uint32_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 33);
}

static uint64_t seed_of(const bq_problem *problem, const bq_family *family)
{
    char json[BQ_JSON_BYTES] = "";
    (void)bq_problem_to_json(problem, json);
    uint64_t seed = (uint64_t)chosen.seed;
    for (const char *letter = json; *letter; letter++)
        seed = seed * 131 + (unsigned char)*letter;
    return seed + strlen(family->name);
}

static bool holds(const bq_plan *plans, size_t count, const bq_plan *plan)
{
    for (size_t i = 0; i < count; i++)
        if (memcmp(&plans[i].params, &plan->params, sizeof plan->params) == 0)
            return true;
    return false;
}

/* Successive plans come from the proposals for different numbers of rows: first a crowd's own. */
static size_t sample_family(const example *self, const bq_family *family, bq_plan *plans)
{
    static const int64_t tokens[TRIES_PER_PLAN] = { 1, 1024, 16, 8192, 128 };
    const bq_device *device = bq_context_device(context);
    bq_site site = { .device = device,
                     .problem = &self->problem,
                     .layout = layout_of(family),
                     .dependent_launch = self->dependent_launch && device->caps.dependent_launch };
    uint64_t state = seed_of(&self->problem, family);
    size_t first = next_random(&state), found = 0, wanted = (size_t)chosen.plans;
    for (size_t try = 0; found < wanted && try < TRIES_PER_PLAN * wanted; try++) {
        bq_candidate *candidates = NULL;
        size_t count = 0;
        if (bq_plan_candidates(&site, family,
                               try == 0 && self->tokens > 256
                                   ? self->tokens
                                   : tokens[(first + try) % TRIES_PER_PLAN],
                               &candidates, &count) != BQ_OK)
            abort(); /* out of memory, perhaps on another thread than the test's */
        const bq_plan *plan = count ? &candidates[next_random(&state) % count].plan : NULL;
        if (plan && !holds(plans, found, plan))
            plans[found++] = *plan;
        free(candidates);
    }
    return found;
}

/* For free(). A plan with no family stands for the dispatched operation. */
static bq_plan *sample_plans(const example *self, size_t *count)
{
    size_t families = 0;
    while (bq_family_at(families))
        families++;
    bq_plan *plans = calloc(1 + families * (size_t)chosen.plans, sizeof *plans);
    if (!plans)
        abort();
    *count = self->dispatch && is_chosen("dispatch");
    for (size_t i = 0; i < families; i++)
        if (is_chosen(bq_family_at(i)->name))
            *count += sample_family(self, bq_family_at(i), plans + *count);
    return plans;
}

static bq_op_options options_of(const example *self)
{
    return BQ_INIT(bq_op_options, .max_tokens = self->tokens,
                   .dependent_launch = self->dependent_launch);
}

entrant *bind_entrants(const example *self, const layer *weights)
{
    size_t count = 0;
    bq_plan *sampled = sample_plans(self, &count);
    bq_plan *plans = memcpy(scratch(count, sizeof *plans), sampled, count * sizeof *plans);
    free(sampled);
    entrant *entrants = scratch(count + 1, sizeof *entrants);
    bq_op_options options = options_of(self);
    bq_weight *packed = NULL;
    for (size_t i = 0; i < count; i++) {
        const bq_family *family = entrants[i].family = plans[i].family;
        if (i == 0 || layout_of(family) != layout_of(plans[i - 1].family))
            packed = pack_layer(weights, layout_of(family));
        entrants[i].op = bind_weight(weights, packed, family ? &plans[i] : NULL, &options);
    }
    return entrants;
}

/* NULL if it cannot be made. */
static bq_weight *zero_weight(const bq_problem *problem, const bq_layout *layout)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    size_t count = (size_t)(sizes.experts * sizes.parts);
    void *zeros = calloc((size_t)(sizes.width * sizes.inputs), sizeof(float));
    const bq_tensor **parts = calloc(count, sizeof(bq_tensor *));
    bq_tensor tensors[BQ_MAX_PARTS];
    for (size_t i = 0; parts && i < count; i++) {
        int64_t which = (int64_t)i % sizes.parts;
        bq_problem part = bq_problem_part(problem, which);
        tensors[which] = BQ_INIT(bq_tensor, .format = part.format, .n = part.n, .k = part.k,
                                 .codes = zeros, .scales = zeros, .tensor_scale = 1);
        parts[i] = &tensors[which];
    }
    bq_weight *weight = NULL;
    (void)bq_weight_create_parts(context, problem, parts, count,
                                 &BQ_INIT(bq_weight_options, .layout = layout->name), &weight);
    free((void *)parts);
    free(zeros);
    return weight;
}

/* What goes wrong here is left for the test to report. */
static void rehearse(const example *self)
{
    size_t count = 0;
    bq_plan *plans = sample_plans(self, &count);
    bq_op_options options = options_of(self);
    bq_weight *weight = NULL;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || layout_of(plans[i].family) != layout_of(plans[i - 1].family)) {
            bq_weight_destroy(weight);
            weight = zero_weight(&self->problem, layout_of(plans[i].family));
        }
        bq_op *op = NULL;
        (void)(plans[i].family ? bq_op_bind_plan(weight, &self->problem, &plans[i], &options, &op)
                               : bq_op_bind(weight, &self->problem, &options, &op));
        bq_op_destroy(op);
    }
    bq_weight_destroy(weight);
    free(plans);
}

typedef struct queue {
    const example *examples;
    _Atomic int64_t left;
} queue;

/* From the end, where the examples with the most to pack are. */
static void *rehearse_some(void *argument)
{
    queue *work = argument;
    for (int64_t i; (i = --work->left) >= 0;)
        rehearse(&work->examples[i]);
    return NULL;
}

/* There are more threads than processors, since many just wait for a kernel that they share. */
void preload(const example *examples, size_t count)
{
    cpu_set_t allowed;
    if (!bq_context_device(context)->driver->compile ||
        sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    queue work = { examples, (int64_t)count };
    pthread_t threads[MOST_THREADS];
    int started = 0;
    while (started < MOST_THREADS && started < 2 * CPU_COUNT(&allowed) &&
           pthread_create(&threads[started], NULL, rehearse_some, &work) == 0)
        started++;
    while (started)
        pthread_join(threads[--started], NULL);
}
