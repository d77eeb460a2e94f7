/* Values come from libbq's own lists, so a new operation, format or family is drawn too. */
#include "layers.h"

enum { MOST_TRIES = 1000, BENDS = 8 };

int64_t random_extent(int64_t most)
{
    int64_t power = 1;
    for (uint32_t bits = random_below(64 - (uint32_t)__builtin_clzll((uint64_t)most)); bits; bits--)
        power *= 2;
    int64_t extent = random_below(2) ? power - 1 + random_below(3) : 1 + random_below(most);
    return extent < 1 ? 1 : extent > most ? most : extent;
}

static int random_named(const char *(*name)(int))
{
    uint32_t count = 0;
    while (name((int)count))
        count++;
    return (int)random_below(count);
}

static bq_format random_format(void)
{
    if (random_below(4))
        return random_named(bq_format_name);
    if (random_below(2))
        return BQ_FORMAT_INT4_G32 + random_below(BQ_FORMAT_UINT8_CHANNEL + 1 - BQ_FORMAT_INT4_G32);
    bq_format format = 0;
    do {
        uint32_t bits = 2 + random_below(7);
        format = BQ_FORMAT_AFFINE(bits, 32U << random_below(3));
    } while (!bq_format_describe(format));
    return format;
}

static int64_t random_columns(bq_format format, int64_t most)
{
    int64_t multiple = bq_format_describe(format)->k_multiple;
    return (random_extent(most) + multiple - 1) / multiple * multiple;
}

static bq_problem any_problem(void)
{
    bq_problem problem = BQ_INIT(bq_problem, .format = random_format());
    problem.op = random_below(3) ? random_named(bq_operation_name) : BQ_OP_DENSE;
    problem.activation = random_named(bq_dtype_name);
    problem.quantize_activations = !bq_has_intermediates(&problem) && random_below(4) == 0;
    if (random_below(2)) {
        problem.function = random_named(bq_function_name);
        problem.gating = random_named(bq_gating_name);
        problem.f32_output = random_below(4) == 0;
    }
    const bq_field *field;
    for (size_t i = 0; (field = bq_field_at(i)); i++)
        if (!field->by_runs && field->type != BQ_FIELD_SIZE &&
            random_below(field->name ? 2 : 6) == 1)
            bq_field_set(field, &problem, field->name ? random_named(field->name) : 1);
    bool routed = bq_operation_describe(problem.op)->routing;
    bq_problem sizes = { .experts = random_extent(5) };
    sizes.top_k = random_extent(sizes.experts);
    sizes.hidden = random_columns(problem.format, 160);
    sizes.intermediate = random_columns(problem.format, 160);
    sizes.n = random_extent(routed ? 140 : 300);
    sizes.k = random_columns(problem.format, routed ? 270 : 530);
    take_sizes(&problem, &sizes);
    return problem;
}

/* Moves a proposal along its axes, to legal plans that the family would never propose. */
static bq_plan bend(const bq_site *site, bq_plan plan)
{
    for (int i = 0; plan.family->axis_count && i < BENDS; i++) {
        bq_plan bent = plan;
        uint32_t index = random_below((uint32_t)plan.family->axis_count);
        const bq_axis *axis = &plan.family->axes[index];
        if (axis->count)
            bent.params.values[index] = axis->values[random_below((uint32_t)axis->count)];
        if (!bq_plan_why_not(site, &bent))
            plan = bent;
    }
    return plan;
}

static const bq_layout *random_layout(const bq_family *family)
{
    uint32_t count = 0;
    while (family->layouts[count])
        count++;
    return bq_layout_find(family->layouts[random_below(count)]);
}

/* Its family is NULL if none was found. */
static bq_plan find_plan(bq_site *site)
{
    uint32_t families = 0;
    while (bq_family_at(families))
        families++;
    bq_plan plan = { 0 };
    for (int tries = 0; !plan.family && tries < MOST_TRIES; tries++) {
        const bq_family *family = bq_family_at(random_below(families));
        if (site->layout && family->strategy == BQ_STRATEGY_RESIDENT)
            continue;
        bq_site tried = *site;
        tried.layout = site->layout ? site->layout : random_layout(family);
        size_t count = 0;
        const bq_candidate *candidates = proposals(&tried, family, random_extent(256), &count);
        if (count) {
            *site = tried;
            plan = bend(site, candidates[random_below((uint32_t)count)].plan);
        }
    }
    return plan;
}

bq_plan random_plan(bq_site *site)
{
    bq_plan plan = find_plan(site);
    if (!plan.family)
        give_up("no plan was found");
    return plan;
}

bq_problem random_problem(void)
{
    for (;;) {
        bq_problem problem = any_problem();
        bq_site site = { .device = bq_context_device(context), .problem = &problem };
        if (!bq_is_gradient(problem.op) && bq_problem_check(&problem) == BQ_OK &&
            find_plan(&site).family)
            return problem;
    }
}
