/* The suite's options, its list of examples, and what is asked of every example's entrants. */
#include <getopt.h>

#include "conformance.h"

static const char usage[] =
    "usage: test_experts_conformance [OPTION...] DEVICE [FAMILY...]\n"
    "Tests every family of the device, or those named. \"dispatch\" names the dispatched "
    "operation.\n"
    "  --plans N     plans of each family for each example (1)\n"
    "  --seed N      another sample of plans (0)\n"
    "  --only TEXT   the examples whose names hold this, such as \"moe nvfp4\"\n"
    "  --small       few examples and kernels, as for compute-sanitizer\n"
    "  --vast        add weights of over 2 GB\n";

enum { MOST_EXAMPLES = 256, MOST_FAMILIES = 64, EXIT_SKIP = 77 };

choices chosen = { .plans = 1 };
static const char *only = "";

static example examples[MOST_EXAMPLES];
static size_t example_count;

static void add(example new)
{
    static char names[MOST_EXAMPLES][128];
    const bq_problem *problem = &new.problem;
    if (example_count == MOST_EXAMPLES)
        abort();
    snprintf(names[example_count], sizeof *names, "%s: %s %s %s %s", new.name,
             bq_operation_name((int)problem->op), bq_format_name((int)problem->format),
             bq_dtype_name((int)problem->activation), bq_function_name((int)problem->function));
    new.name = names[example_count];
    bool wanted = new.extent == ONLY_VAST ? chosen.vast : new.extent == ALSO_SMALL || !chosen.small;
    if (wanted && strstr(new.name, only))
        examples[example_count++] = new;
}

static void take_next_epilogue(bq_problem *problem, size_t *turn)
{
    static const struct {
        bq_function function;
        bq_gating gating;
        bool f32_output;
    } epilogues[] = {
        { BQ_FUNCTION_NONE, BQ_GATING_NONE, false },
        { BQ_FUNCTION_SILU, BQ_GATING_STACKED, false },
        { BQ_FUNCTION_CLAMPED_SWIGLU, BQ_GATING_INTERLEAVED, false },
        { BQ_FUNCTION_NONE, BQ_GATING_NONE, true },
        { BQ_FUNCTION_GELU, BQ_GATING_SEPARATE, true },
        { BQ_FUNCTION_RELU2, BQ_GATING_NONE, false },
        { BQ_FUNCTION_GELU_TANH, BQ_GATING_INTERLEAVED, false },
        { BQ_FUNCTION_RELU, BQ_GATING_SEPARATE, false },
    };
    do {
        *turn = (*turn + 1) % BQ_COUNT(epilogues);
        problem->function = epilogues[*turn].function;
        problem->gating = epilogues[*turn].gating;
        problem->f32_output = epilogues[*turn].f32_output;
    } while (bq_problem_is_plain(problem) || (problem->op == BQ_OP_MOE && !problem->function));
}

/* Ragged sizes are past one block of 128, and as uneven as the format allows. */
static void set_sizes(bq_problem *problem, bool ragged)
{
    int64_t multiple = bq_format_describe(problem->format)->k_multiple;
    int64_t inputs = ragged ? (130 / multiple + 1) * multiple : 128;
    problem->experts = problem->op ? SCENARIO_EXPERTS : 0;
    if (problem->op == BQ_OP_MOE) {
        problem->top_k = 3;
        problem->hidden = inputs;
        problem->intermediate = ragged ? (66 / multiple + 1) * multiple : 64;
    } else {
        problem->n = !ragged ? 128 : problem->gating ? 134 : 131;
        problem->k = inputs;
    }
}

/* Each format has one 16-bit type ragged and one even. Dispatching costs several kernels. */
static void add_operation(bq_operation op)
{
    static const bq_format few[] = { BQ_FORMAT_FP8_BLOCK, BQ_FORMAT_MXFP4, BQ_FORMAT_NVFP4 };
    bool compiles = bq_context_device(context)->driver->compile != NULL;
    size_t turn = op;
    for (int format = 0; bq_format_name(format); format++) {
        for (int dtype = 0; bq_dtype_name(dtype); dtype++) {
            bool small = format == (int)few[op % BQ_COUNT(few)] && dtype == (int)op % 2;
            example new = { "scenarios",
                            BQ_INIT(bq_problem, .op = op, .format = format, .activation = dtype),
                            check_scenarios,
                            .tokens = SCENARIO_TOKENS,
                            .dispatch = small || !compiles || (format + op) % 6 == (unsigned)dtype,
                            .extent = small ? ALSO_SMALL : 0 };
            take_next_epilogue(&new.problem, &turn);
            set_sizes(&new.problem, (format + dtype + op) % 2 == 0);
            add(new);
            new.name = "graph";
            new.check = check_graph;
            if (op != BQ_OP_DENSE && (small || format == dtype + (int)op % 2 * 3))
                add(new);
        }
    }
}

static void list_examples(void)
{
    for (int op = 0; op <= BQ_OP_MOE; op++)
        add_operation(op);
    const example *const lists[] = { bug_examples, stream_examples, extreme_examples };
    for (size_t i = 0; i < BQ_COUNT(lists); i++)
        for (const example *each = lists[i]; each->name; each++)
            add(*each);
}

/* By the family's place in the registry. */
static struct {
    size_t plans, declined;
    uint64_t outputs;
} totals[MOST_FAMILIES];

static void add_to_totals(const entrant *who)
{
    for (size_t i = 0; i < MOST_FAMILIES && bq_family_at(i); i++) {
        if (bq_family_at(i) == who->family) {
            totals[i].plans++;
            totals[i].declined += who->declined;
            totals[i].outputs += who->tally.outputs;
        }
    }
}

static void test_example(void **state)
{
    const example *self = *state;
    if (!bq_backend_runs(bq_context_device(context)->caps.backend, &self->problem))
        skip();
    layer weights = random_layer(self->problem);
    if (self->prepare)
        self->prepare(&weights);
    entrant *entrants = bind_entrants(self, &weights);
    if (!entrants->op)
        skip();
    self->check(self, &weights, entrants);
    for (const entrant *who = entrants; who->op; who++) {
        double error = bq_tally_error(&who->tally), bound = bq_problem_error_bound(&self->problem);
        if (who->tally.outputs >= LEAST_OUTPUTS && !(error <= bound))
            fail_msg("%s: the relative error is %.3g, and the bound %.3g",
                     describe_call(&weights, who->op, self->tokens), error, bound);
        add_to_totals(who);
    }
}

/* Declining every call is no way to pass. */
static void test_every_family_gave_answers(void **state)
{
    for (size_t i = 0; i < MOST_FAMILIES; i++) {
        if (!totals[i].plans)
            continue;
        print_message("%s: %zu plans, %llu outputs compared, %zu calls declined\n",
                      bq_family_at(i)->name, totals[i].plans, (unsigned long long)totals[i].outputs,
                      totals[i].declined);
        assert_true(totals[i].outputs >= LEAST_OUTPUTS || *only);
    }
}

static bool read_number(const char *text, int least, int *number)
{
    char *end = NULL;
    long value = strtol(text, &end, 10);
    *number = (int)value;
    return *text && !*end && value >= least && value <= 1000000;
}

static bool read_options(int count, char **arguments)
{
    static const struct option known[] = {
        { "plans", required_argument, NULL, 'p' }, { "seed", required_argument, NULL, 'r' },
        { "only", required_argument, NULL, 'o' },  { "small", no_argument, NULL, 's' },
        { "vast", no_argument, NULL, 'v' },        { 0 },
    };
    for (int letter; (letter = getopt_long(count, arguments, "", known, NULL)) != -1;) {
        if (letter == '?' || (letter == 'p' && !read_number(optarg, 1, &chosen.plans)) ||
            (letter == 'r' && !read_number(optarg, 0, &chosen.seed)))
            return false;
        only = letter == 'o' ? optarg : only;
        chosen.small |= letter == 's';
        chosen.vast |= letter == 'v';
    }
    if (optind == count)
        return false;
    chosen.families = arguments + optind + 1;
    for (char **name = chosen.families; *name; name++) {
        if (strcmp(*name, "dispatch") != 0 && !bq_family_find(*name)) {
            fprintf(stderr, "there is no family \"%s\"\n", *name);
            return false;
        }
    }
    return true;
}

int main(int count, char **arguments)
{
    if (!read_options(count, arguments)) {
        fputs(usage, stderr);
        return 2;
    }
    if (bq_context_create(arguments[optind], &context) != BQ_OK) {
        printf("skipped: %s\n", bq_last_error());
        return EXIT_SKIP;
    }
    list_examples();
    if (!example_count) {
        fprintf(stderr, "no example's name holds \"%s\"\n", only);
        bq_context_destroy(context);
        return 2;
    }
    preload(examples, example_count);
    static struct CMUnitTest tests[MOST_EXAMPLES + 1];
    for (size_t i = 0; i < example_count; i++)
        tests[i] =
            (struct CMUnitTest){ examples[i].name, test_example, NULL, free_scratch, &examples[i] };
    tests[example_count] = (struct CMUnitTest)cmocka_unit_test(test_every_family_gave_answers);
    int failures = _cmocka_run_group_tests("examples", tests, example_count + 1, NULL, NULL);
    bq_context_destroy(context);
    return failures != 0;
}
