/*
 * The jobs on plain problems. Compiling is what takes the time, so the budget counts distinct
 * kernels.
 *
 * Families take turns to pick a plan. A family first gets the cost model's favourite for each
 * format and activation type, since those are what users run; then the proposals whose axis values
 * have been picked least, bent to legal values that nothing proposes. Each pick is tested
 * thoroughly on one shape, and briefly on others that need no further kernel.
 */
#include "conformance.h"

enum { MAX_VALUES = 64, MAX_PAIRS = 128, BEND_TRIES = 60 };

typedef struct sampler {
    int group;
    const bq_family *family;
    job pairs[MAX_PAIRS]; /* each layout, format and activation type that it has a plan for */
    int pair_count, picks, most_picks;
    int uses[BQ_MAX_AXES][MAX_VALUES];
    uint64_t random;
} sampler;

static void move_to_shape(job *work, const shape *size, bool thorough)
{
    example last = work->example;
    bool large = size->role == ROLE_LARGE || size->role == ROLE_VAST;
    work->example = plain_example(large ? "plain and large" : "plain", last.problem.format,
                                  last.problem.activation, size);
    work->example.script = thorough ? thorough_script : brief_script;
    work->example.dependent = last.dependent;
    /* Large shapes last, and neighbours share their data. */
    const int64_t keys[] = { 2 + large, size - shapes, last.problem.format,
                             last.problem.activation };
    work->rank = 0;
    for (size_t i = 0; i < BQ_COUNT(keys); i++)
        work->rank = work->rank * 256 + keys[i];
}

static bool is_legal(const job *work)
{
    bq_site site = site_of(work);
    return !bq_plan_why_not(&site, &work->plan);
}

/* Adds a legal job, unless it is there already or needs a kernel that is not to be paid for. */
static void add_plan_job(job work, bool pay)
{
    bq_site site = site_of(&work);
    if (!is_legal(&work))
        return;
    if (bq_plan_kernel_key(&site, &work.plan, &work.key) != BQ_OK)
        work.key = 0; /* binding will report it */
    work.rehearsed = work.key != 0;
    FOR_EACH_JOB (other) {
        if (other->key != work.key)
            continue;
        work.rehearsed = false;
        if (other->group == work.group && other->rank / MOST_JOBS == work.rank &&
            other->layout == work.layout && other->example.dependent == work.example.dependent &&
            (other->example.script == thorough_script || work.example.script == brief_script) &&
            memcmp(&other->plan.params, &work.plan.params, sizeof work.plan.params) == 0)
            return;
    }
    if (work.rehearsed && !pay)
        return;
    board->kernel_count += work.rehearsed;
    add_job(work);
}

/* Proposals for the job's own shape, or for one the size of a real layer. */
static const bq_candidate *propose(job asked, bool realistic, int64_t tokens, size_t *count)
{
    if (realistic) {
        asked.example.problem.n = 8192;
        asked.example.problem.k = 6144;
    }
    bq_site site = site_of(&asked);
    return proposals(&site, asked.plan.family, tokens, count);
}

static int *uses_of(sampler *self, size_t axis, int32_t value)
{
    const bq_axis *values = &self->family->axes[axis];
    for (size_t i = 0; i < values->count && i < MAX_VALUES; i++)
        if (values->values[i] == value)
            return &self->uses[axis][i];
    return &self->uses[axis][(uint32_t)value % 61]; /* an open axis */
}

static double novelty(sampler *self, const bq_params *params)
{
    double score = (double)(next_random(&self->random) % 1024) / 4096;
    for (size_t axis = 0; axis < self->family->axis_count; axis++) {
        int uses = *uses_of(self, axis, params->values[axis]);
        score += uses ? 1.0 / uses : 100;
    }
    return score;
}

static bool choose_proposal(sampler *self, job *work, bool favourite)
{
    static const int64_t token_counts[] = { 1, 2048, 64, 16, 256, 32, 8192, 128, 700, 48, 160 };
    int64_t tokens = token_counts[self->picks % BQ_COUNT(token_counts)];
    double best = -1;
    job tried = *work;
    for (int realistic = 1; realistic >= 0 && !(favourite && best >= 0); realistic--) {
        size_t count = 0;
        const bq_candidate *candidates = propose(*work, realistic, tokens, &count);
        for (size_t i = 0; i < count && !(favourite && best >= 0); i++) {
            tried.plan = candidates[i].plan;
            double score = novelty(self, &tried.plan.params);
            if (score > best && is_legal(&tried)) {
                best = score;
                work->plan = tried.plan;
            }
        }
    }
    release_scratch(NULL);
    return best >= 0;
}

/* Gives one axis a value, changing up to three others if that is what makes it legal. */
static bool bend(sampler *self, job *work, size_t axis, int32_t value)
{
    const bq_family *family = self->family;
    for (int attempt = 0; attempt < BEND_TRIES; attempt++) {
        job bent = *work;
        for (int change = 0; change < (attempt + 19) / 20; change++) {
            const bq_axis *other = &family->axes[next_random(&self->random) % family->axis_count];
            if (other->count)
                bent.plan.params.values[other - family->axes] =
                    other->values[next_random(&self->random) % other->count];
        }
        bent.plan.params.values[axis] = value;
        if (is_legal(&bent)) {
            *work = bent;
            return true;
        }
    }
    return false;
}

/* Each axis that has a value which is unused, and that is legal here, gets it. */
static void bend_to_unused(sampler *self, job *work)
{
    size_t axes = self->family->axis_count;
    for (size_t turn = 0; turn < axes; turn++) {
        size_t axis = (turn + self->picks) % axes;
        const bq_axis *values = &self->family->axes[axis];
        bool settled = *uses_of(self, axis, work->plan.params.values[axis]) == 0;
        for (size_t i = 0; i < values->count && !settled; i++)
            settled = *uses_of(self, axis, values->values[i]) == 0 &&
                      bend(self, work, axis, values->values[i]);
    }
}

static int shapes_in_role(shape_role role)
{
    int count = 1;
    for (const shape *other = first_shape(role) + 1; other->name; other++)
        count += other->role == role;
    return count;
}

/* Where a kernel is compiled for one shape, only every eighth pick pays for visits to others. */
static void add_visits(sampler *self, job work)
{
    static const struct {
        shape_role role;
        int visits;
    } tour[] = { { ROLE_ORDINARY, 2 }, { ROLE_LARGE, 2 }, { ROLE_SCALES, 2 }, { ROLE_VAST, 1 } };
    bq_dtype dtype = work.example.problem.activation;
    bool every_scale =
        work.example.script == thorough_script && dtype == BQ_DTYPE_F16; /* narrowest */
    for (size_t i = 0; i < BQ_COUNT(tour); i++) {
        if (tour[i].role == ROLE_VAST && (!chosen.vast || dtype != BQ_DTYPE_BF16))
            continue;
        int count = shapes_in_role(tour[i].role);
        int start = (int)(next_random(&self->random) % (uint64_t)count);
        int visits = every_scale && tour[i].role == ROLE_SCALES ? count : tour[i].visits;
        for (int visit = 0; visit < visits; visit++) {
            move_to_shape(&work, first_shape(tour[i].role) + (start + visit) % count, false);
            add_plan_job(work, self->picks % 8 == 1 && visit == 0);
        }
    }
}

static void adopt(sampler *self, const job *work)
{
    for (size_t axis = 0; axis < self->family->axis_count; axis++)
        ++*uses_of(self, axis, work->plan.params.values[axis]);
    add_plan_job(*work, true);
    add_visits(self, *work);
}

static void pick(sampler *self)
{
    int round = self->picks / self->pair_count;
    int homes = shapes_in_role(ROLE_ORDINARY);
    job work = self->pairs[self->picks % self->pair_count];
    work.example.dependent = device->caps.dependent_launch && next_random(&self->random) % 2;
    for (int attempt = 0; attempt < homes; attempt++) {
        move_to_shape(&work, &shapes[(self->picks + attempt) % homes], true);
        if (!choose_proposal(self, &work, round == 0))
            continue;
        if (round > 0)
            bend_to_unused(self, &work);
        adopt(self, &work);
        break;
    }
    self->picks++;
}

static bool has_plans(const job *work)
{
    size_t found = 0;
    for (int64_t tokens = 1; tokens <= 4096 && !found; tokens *= 64)
        propose(*work, true, tokens, &found);
    return found > 0;
}

static void start_sampler(sampler *self, int group)
{
    const bq_family *family = family_of(group);
    int dtypes = 1;
    while (bq_dtype_name(dtypes))
        dtypes++;
    *self = (sampler){ .group = group, .family = family, .random = (uint64_t)chosen.seed };
    for (const char *const *name = family->layouts; *name; name++) {
        for (int turn = 0; bq_dtype_name(turn); turn++) {
            for (int format = 0; bq_format_name(format); format++) {
                /* The first few picks already meet every format and every type. */
                job work = { plain_example("plain", format, (format + turn) % dtypes, shapes),
                             group, bq_layout_find(*name), .plan.family = family };
                if (work.layout && self->pair_count < MAX_PAIRS && is_wanted(&work.example) &&
                    has_plans(&work))
                    self->pairs[self->pair_count++] = work;
            }
        }
    }
    int values = 0;
    for (size_t axis = 0; axis < family->axis_count; axis++)
        values += family->axes[axis].count ? (int)family->axes[axis].count : 4;
    if (self->pair_count)
        self->most_picks = 1 + (self->pair_count + 2 * values) * chosen.kernels / USUAL_KERNELS;
}

/* A last try for each value that is still unused, on every shape, the large ones included. */
static void pick_unused(sampler *self, size_t axis, int32_t value)
{
    int places = (int)(first_shape(ROLE_VAST) - shapes);
    for (int attempt = 0; attempt < 2 * places && !*uses_of(self, axis, value); attempt++) {
        job work = self->pairs[next_random(&self->random) % (uint64_t)self->pair_count];
        const shape *size = &shapes[attempt % places];
        move_to_shape(&work, size, size->role == ROLE_ORDINARY);
        if (choose_proposal(self, &work, false) && bend(self, &work, axis, value))
            adopt(self, &work);
    }
}

static void cover_unused_values(sampler *self)
{
    char text[TEXT_BYTES] = "";
    for (size_t axis = 0; self->pair_count && axis < self->family->axis_count; axis++) {
        const bq_axis *values = &self->family->axes[axis];
        for (size_t i = 0; i < values->count; i++) {
            if (chosen.kernels >= USUAL_KERNELS)
                pick_unused(self, axis, values->values[i]);
            if (!*uses_of(self, axis, values->values[i]))
                snprintf(text + strlen(text), sizeof text - strlen(text), " %s=%d", values->name,
                         values->values[i]);
        }
    }
    if (text[0])
        printf("note: %s was not tried with%s\n", self->family->name, text);
}

static void plan_family_jobs(void)
{
    static sampler samplers[MOST_GROUPS];
    int count = 0;
    for (int group = GROUP_FAMILIES; group_name(group); group++)
        if (chosen.selected[group] && strcmp(family_of(group)->backend, board->backend) == 0)
            start_sampler(&samplers[count++], group);
    for (bool picked = true; picked && board->kernel_count < chosen.kernels;) {
        picked = false;
        for (int i = 0; i < count; i++) {
            if (samplers[i].picks < samplers[i].most_picks) {
                pick(&samplers[i]);
                picked = true;
            }
        }
    }
    for (int i = 0; i < count; i++)
        cover_unused_values(&samplers[i]);
}

/* Binding for every token count would take most of the kernels that a short run can afford. */
void add_plain_jobs(void)
{
    for (int format = 0; bq_format_name(format); format++) {
        for (int dtype = 0; bq_dtype_name(dtype); dtype++) {
            example self =
                plain_example("plain, dispatched", format, dtype, first_shape(ROLE_SCALES));
            self.script = dispatch_script;
            self.pick = NO_PLAN;
            self.dispatch = true;
            self.dependent = (format + dtype) % 2;
            self.max_tokens = device->driver->compile && chosen.kernels < 500 ? 8 : BQ_MAX_EXTENT;
            add_example(self);
        }
    }
    plan_family_jobs();
}
