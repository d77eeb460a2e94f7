/* From examples to jobs: which examples are wanted, which plans each one meets, and their order. */
#include "conformance.h"

enum { TRIES_PER_PLAN = 5 };

bq_site site_of(const job *work)
{
    return (bq_site){ .device = device,
                      .problem = &work->example.problem,
                      .layout = work->layout,
                      .dependent_launch = work->example.dependent };
}

bool is_frugal(void)
{
    return chosen.small && device->driver->compile;
}

bool is_card(void)
{
    return device->driver->gpu && !chosen.small;
}

static bool is_target(const char *starts)
{
    if (!starts)
        return false;
    size_t length = strcspn(starts, " ");
    return strncmp(device->caps.target, starts, length) == 0 ||
           (starts[length] && is_target(starts + length + 1));
}

bool is_wanted(const example *self)
{
    const bq_problem *problem = &self->problem;
    char title[256];
    snprintf(title, sizeof title, "%s: %s %s %s %s", self->name,
             bq_operation_name((int)problem->op), bq_format_name((int)problem->format),
             bq_dtype_name((int)problem->activation), bq_function_name((int)problem->function));
    bool named = !*chosen.only;
    for (const char **text = chosen.only; *text; text++)
        named |= strstr(title, *text) ||
                 (bq_field_find(*text) && bq_field_get(bq_field_find(*text), problem));
    return named && (self->vast ? chosen.vast : !is_frugal() || is_target(self->small)) &&
           (!self->target || is_target(self->target)) &&
           bq_backend_runs(device->caps.backend, problem);
}

static uint64_t mix(uint64_t seed, const char *text)
{
    for (; *text; text++)
        seed = seed * 131 + (unsigned char)*text;
    return next_random(&seed);
}

static uint64_t seed_of(const example *self)
{
    char json[BQ_JSON_BYTES];
    OK(bq_problem_to_json(&self->problem, json));
    return mix(mix(mix((uint64_t)chosen.seed << 32 | (uint32_t)self->turn, json), self->name),
               self->shape ? self->shape->name : "");
}

void add_job(job work)
{
    if (!is_wanted(&work.example))
        return;
    if (board->job_count + 1 == MOST_JOBS)
        give_up("there are over %d jobs", MOST_JOBS - 1);
    work.seed = seed_of(&work.example);
    work.rank = work.rank * MOST_JOBS + board->job_count;
    board->jobs[board->job_count++] = work;
}

/*
 * A family's first plan follows the example's rule. Random ones come from the proposals for
 * different numbers of rows: first a crowd's own. Returns how many jobs it added.
 */
static int add_family(job work, const bq_family *family)
{
    static const int64_t tokens[TRIES_PER_PLAN] = { 1, 1024, 16, 8192, 128 };
    const example *self = &work.example;
    bq_site site = site_of(&work);
    int wanted = chosen.plans + (self->pick == TWO_RANDOM), before = board->job_count;
    random_state = mix(seed_of(self), family->name);
    int first = (int)random_below(TRIES_PER_PLAN);
    for (int try = 0; board->job_count - before < wanted && try < TRIES_PER_PLAN * wanted; try++) {
        bool ruled = try == 0 && self->pick >= IN_TURN;
        size_t count = 0;
        const bq_candidate *all = proposals(&site, family,
                                            ruled || (try == 0 && self->tokens > 256)
                                                ? self->tokens
                                                : tokens[(first + try) % TRIES_PER_PLAN],
                                            &count);
        if (!count)
            continue;
        size_t turn = self->pick == IN_TURN ? (size_t)self->turn % count : 0;
        work.plan = all[ruled ? turn : random_below((uint32_t)count)].plan;
        bool repeated = false;
        for (int i = before; i < board->job_count; i++)
            repeated |= !memcmp(&board->jobs[i].plan.params, &work.plan.params, sizeof(bq_params));
        if (!repeated)
            add_job(work);
    }
    return board->job_count - before;
}

/* Such a plan declines an x that is not aligned, with an epilogue as without one. */
static bool reads_x_by_library(const example *self, const bq_family *family)
{
    return self->declines == NO_CALL && family->library && device->driver->gpu &&
           self->problem.op == BQ_OP_DENSE && !self->problem.quantize_activations;
}

void add_example(example self)
{
    if (!is_wanted(&self))
        return;
    const void *mark = scratch_mark();
    self.dependent &= device->caps.dependent_launch;
    job work = { self, GROUP_DISPATCH, bq_layout_for(&device->caps, &self.problem),
                 .rehearsed = true };
    if (self.dispatch && chosen.selected[GROUP_DISPATCH])
        add_job(work);
    int plans = 0;
    for (const bq_family *family; self.pick != NO_PLAN && (family = family_of(++work.group));) {
        if (!chosen.selected[work.group] || (self.family && strcmp(self.family, family->name) != 0))
            continue;
        work.plan = (bq_plan){ family, self.params };
        work.example.declines = reads_x_by_library(&self, family) ? NOT_EVERY_CALL : self.declines;
        /* A family's other layouts take every other example, and all of a thorough run's. */
        bool affine = bq_format_is_affine(self.problem.format); /* whose records are in another */
        bool all = affine || self.pick == GIVEN || self.problem.quantize_auto || chosen.plans > 1 ||
                   mix(seed_of(&self), family->name) % 2;
        for (size_t i = 0; family->layouts[i] && (i == 0 || all); i++) {
            work.layout = bq_layout_find(family->layouts[i]);
            bq_site site = site_of(&work);
            if (self.pick == GIVEN && ((i == 0 && !affine) || !bq_plan_why_not(&site, &work.plan)))
                add_job(work);
            plans += self.pick == GIVEN ? 1 : add_family(work, family);
        }
    }
    if (!plans && self.pick != NO_PLAN && chosen.all_selected)
        give_up("the back end runs an example of \"%s\", and has no plan for it", self.name);
    release_scratch(mark);
}

/* A row gives the problem, who takes part, and where --small keeps it. */
void add_variants(example common, const example *rows)
{
    for (; rows->problem.size; rows++) {
        example self = common;
        self.problem = rows->problem;
        self.family = rows->family;
        self.params = rows->params;
        self.dispatch |= rows->dispatch;
        self.small = rows->small ? rows->small : common.small;
        add_example(self);
    }
}

static int by_rank(const void *a, const void *b)
{
    int64_t first = ((const job *)a)->rank, second = ((const job *)b)->rank;
    return (first > second) - (first < second);
}

/* Foundations come first, then the longest jobs, and last the many plain ones. */
void plan_jobs(void)
{
    static void (*const adders[])(void) = {
        add_hook_jobs,         add_layout_jobs,     add_quantized_examples, add_extreme_examples,
        add_gradient_examples, add_master_examples, add_expert_examples,    add_embedding_examples,
        add_integer_examples,  add_random_examples, add_tile_examples,      add_group_examples,
        add_fusion_examples,   add_order_examples,  add_plain_jobs,
    };
    for (size_t i = 0; i < BQ_COUNT(adders); i++)
        adders[i]();
    if (!board->job_count)
        give_up("no example on this device is among those chosen");
    qsort(board->jobs, (size_t)board->job_count, sizeof(job), by_rank);
    FOR_EACH_JOB (work) {
        const job *last = work > board->jobs ? work - 1 : NULL;
        bool same_name = last && strcmp(last->example.name, work->example.name) == 0;
        work->batch = same_name && last->seed == work->seed ? last->batch : work;
        work->section = same_name ? last->section : work;
        work->section->unfinished++;
    }
}
