/* One item of `workloads`: every combination of its formats, activation types and shapes. */
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "reader.h"

enum {
    OP,
    FORMAT,
    ACTIVATION,
    QUANTIZE_ACTIVATIONS,
    SCALING,
    BACKWARD_OVERRIDE,
    ROUTING,
    SHAPES,
    SEQUENCE,
    TOKENS,
    WEIGHT,
    STRATEGIES,
    FAMILIES,
    EXCLUDE_FAMILIES,
    AXES,
    MODEL,
    ENGINE,
    TENSOR_PARALLEL,
    EXPERT_PARALLEL,
    FQNS,
    UNFUSED,
    KEY_COUNT
};

/* After these come the other fields of a problem, but for its sizes. Each takes one value. */
static const char *keys[KEY_COUNT + BQ_MOST_FIELDS + 1] = {
    [OP] = "op",
    [FORMAT] = "format",
    [ACTIVATION] = "activation",
    [QUANTIZE_ACTIVATIONS] = "quantize_activations",
    [SCALING] = "scaling",
    [BACKWARD_OVERRIDE] = "backward_override",
    [ROUTING] = "routing",
    [SHAPES] = "shapes",
    [SEQUENCE] = "sequence",
    [TOKENS] = "tokens",
    [WEIGHT] = "weight",
    [STRATEGIES] = "strategies",
    [FAMILIES] = "families",
    [EXCLUDE_FAMILIES] = "exclude_families",
    [AXES] = "axes",
    [MODEL] = "model",
    [ENGINE] = "engine",
    [TENSOR_PARALLEL] = "tensor_parallel",
    [EXPERT_PARALLEL] = "expert_parallel",
    [FQNS] = "fqns",
    [UNFUSED] = "unfused",
};

static size_t index_of(const char *key)
{
    size_t index = 0;
    while (keys[index] && strcmp(keys[index], key) != 0)
        index++;
    return index;
}

static void add_fields(void)
{
    const bq_field *field;
    for (size_t i = 0; (field = bq_field_at(i)); i++)
        if (field->type != BQ_FIELD_SIZE && !field->auto_of)
            keys[index_of(field->key)] = field->key;
}

const char *const *bq_workload_keys(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_fields);
    return keys;
}

static void append_tokens(bq_workload *mention, const int64_t *more, size_t count)
{
    for (size_t i = 0; i < count; i++)
        BQ_APPEND(mention->tokens, mention->token_count, more[i]);
}

static void append_range(bq_workload *mention, int64_t min, int64_t max)
{
    int64_t tokens[BQ_RANGE_COUNTS];
    append_tokens(mention, tokens, bq_range_tokens(min, max, tokens));
    mention->token_range = true;
}

static void read_range(bq_reader *reader, bq_node *node, bq_workload *mention)
{
    static const char *const names[] = { "min", "max", NULL };
    bq_node *ends[2] = { 0 };
    bq_read_mapping(reader, node, &(bq_keys){ .what = "tokens", .names = names }, ends);
    if (!ends[1])
        bq_refuse(reader, bq_node_line(node), "tokens has no max; expected {min: 1, max: 8192}");
    int64_t min = bq_read_integer(reader, ends[0], "tokens min", 1, BQ_MAX_EXTENT);
    int64_t max = bq_read_integer(reader, ends[1], "tokens max", min, BQ_MAX_EXTENT);
    append_range(mention, min, max);
}

/* A comparison has many problems, and a few counts from decoding to prefill settle it. */
static void append_usual_tokens(bq_workload *mention, const bq_engine_row *engine, bool compare)
{
    static const bq_token_run usual[] = { { 1, BQ_DEFAULT_MAX_TOKENS, 0 }, { 0 } };
    static const int64_t compared[] = { 1, 16, 256, 2048 };
    if (compare) {
        append_tokens(mention, compared, BQ_COUNT(compared));
        return;
    }
    for (const bq_token_run *run = engine->tokens ? engine->tokens : usual; run->first; run++) {
        if (!run->step)
            append_range(mention, run->first, run->last);
        for (int64_t count = run->first; run->step && count <= run->last; count += run->step)
            append_tokens(mention, &count, 1);
    }
}

static void read_tokens(bq_reader *reader, bq_node *node, bq_workload *mention)
{
    bq_node *item;
    for (size_t i = 0; (item = bq_read_item(reader, node, "tokens", i)); i++) {
        if (item->type == YAML_MAPPING_NODE) {
            read_range(reader, item, mention);
            continue;
        }
        const char *text = bq_node_text(item);
        if (text && (strpbrk(text + 1, "-,:") || strstr(text, "..")))
            bq_refuse_value(reader, item, "tokens",
                            "a range as {min: 1, max: 96} or a list as [1, 16, 1024]");
        int64_t count = bq_read_integer(reader, item, "tokens", 1, BQ_MAX_EXTENT);
        append_tokens(mention, &count, 1);
    }
}

static void refuse_unnamed_sizes(bq_reader *reader, bq_node *node, const bq_operation_row *row)
{
    char *example = bq_text("named sizes, as {");
    for (size_t i = 0; row->sizes[i].key; i++)
        bq_text_add(&example, "%s: %lld%s", row->sizes[i].key, (long long)row->sizes[i].example,
                    row->sizes[i + 1].key ? ", " : "}");
    bq_refuse_value(reader, node, "a shape", example);
    free(example);
}

static void refuse_missing_size(bq_reader *reader, bq_node *node, const char *const *names,
                                size_t missing)
{
    char *all = bq_text("%s%s", names[2] ? "" : "both ", names[0]);
    for (size_t i = 1; names[i]; i++)
        bq_text_add(&all, "%s%s", names[i + 1] ? ", " : " and ", names[i]);
    bq_refuse(reader, bq_node_line(node), "a shape has no %s; expected %s", names[missing], all);
    free(all);
}

/* Returns the line of the last size, which is one that a format may not allow. */
static size_t read_shape(bq_reader *reader, bq_node *node, bq_problem *problem)
{
    static const char *const rows[] = { "m", "batch", "tokens", NULL };
    const bq_operation_row *row = bq_operation_describe(problem->op);
    const char *names[BQ_MOST_SIZES + 1];
    for (size_t i = 0; i < BQ_COUNT(names); i++)
        names[i] = row->sizes[i].key;
    const bq_keys shape = { "a shape", names, NULL, rows,
                            "the row count is `tokens`, beside `shapes`" };
    bq_node *sizes[BQ_MOST_SIZES] = { 0 };
    if (node->type != YAML_MAPPING_NODE)
        refuse_unnamed_sizes(reader, node, row);
    bq_read_mapping(reader, node, &shape, sizes);
    size_t line = 0;
    for (size_t i = 0; names[i]; i++) {
        if (!sizes[i])
            refuse_missing_size(reader, node, names, i);
        bq_field_set(bq_field_find(names[i]), problem,
                     bq_read_integer(reader, sizes[i], names[i], 1, BQ_MAX_EXTENT));
        line = bq_node_line(sizes[i]);
    }
    if (problem->top_k > problem->experts)
        bq_refuse(reader, bq_node_line(node), "top_k is %lld; expected at most the %lld experts",
                  (long long)problem->top_k, (long long)problem->experts);
    return line;
}

/* `values` are those of the keys from KEY_COUNT on. */
static void read_fields(bq_reader *reader, bq_node *const *values, bq_problem *problem)
{
    for (const char *const *key = keys + KEY_COUNT; *key; key++, values++) {
        const bq_field *field = bq_field_find(*key);
        if (*values)
            bq_field_set(field, problem,
                         field->name ? bq_read_named(reader, *values, *key, field->name, INT_MAX)
                                     : bq_read_boolean(reader, *values, *key));
    }
}

/* A dense shape, with any fields in which it differs from its workload. */
static void read_call(bq_reader *reader, bq_node *node, bq_problem *problem)
{
    enum { N, K, FIELDS };
    const char *names[FIELDS + BQ_MOST_FIELDS + 1] = { "n", "k" };
    memcpy((void *)(names + FIELDS), (const void *)(keys + KEY_COUNT),
           (BQ_MOST_FIELDS + 1) * sizeof *keys);
    bq_node *values[BQ_COUNT(names)] = { 0 };
    if (node->type != YAML_MAPPING_NODE)
        bq_refuse_value(reader, node, "a call",
                        "a shape, as {n: 8192, k: 6144}, or `other` for another library's kernel");
    bq_read_mapping(reader, node,
                    &(bq_keys){ "a call", names, NULL, keys, "it belongs beside `sequence`" },
                    values);
    if (!values[N] || !values[K])
        bq_refuse(reader, bq_node_line(node), "a call has no %s; expected both n and k",
                  values[N] ? "k" : "n");
    problem->n = bq_read_integer(reader, values[N], "n", 1, BQ_MAX_EXTENT);
    problem->k = bq_read_integer(reader, values[K], "k", 1, BQ_MAX_EXTENT);
    read_fields(reader, values + FIELDS, problem);
}

static char *sequence_name(const bq_reader *reader, size_t line, const bq_problem *problem)
{
    char *name =
        bq_text("%s:%zu %s %s", reader->config->name, line, bq_format_name((int)problem->format),
                bq_dtype_name((int)problem->activation));
    if (problem->quantize_activations)
        bq_text_add(&name, " scaling=%s%s", bq_scaling_name((int)problem->scaling),
                    problem->quantize_auto ? " quantize_activations=auto" : "");
    if (problem->batch_invariant)
        bq_text_add(&name, " batch_invariant");
    return name;
}

static void add_sequence(bq_reader *reader, bq_node *list, const bq_workload *mention,
                         const bq_filter *filter)
{
    bq_config_sequence sequence = { 0 };
    size_t line = bq_node_line(list);
    bool after_other = false;
    bq_node *item;
    for (size_t i = 0; (item = bq_read_item(reader, list, "sequence", i)); i++) {
        if (bq_node_text(item) && strcasecmp(bq_node_text(item), "other") == 0) {
            after_other = true;
        } else if (sequence.call_count == BQ_MAX_CALLS) {
            bq_refuse(reader, bq_node_line(item),
                      "over the limit of %d calls in a sequence; it repeats, so list one layer",
                      BQ_MAX_CALLS);
        } else {
            bq_workload call = *mention;
            read_call(reader, item, &call.problem);
            bq_add_workload(reader, bq_node_line(item), &call, filter);
            sequence.calls[sequence.call_count++] = (bq_config_call){ call.problem, after_other };
            after_other = false;
        }
    }
    sequence.calls->after_other |= after_other;
    if (!sequence.call_count)
        bq_refuse(reader, line, "the sequence has no call; expected at least one shape");
    if (!bq_expand(reader, line, sizeof sequence / BQ_BYTES_PER_VALUE))
        return;
    sequence.name = sequence_name(reader, line, &mention->problem);
    BQ_APPEND(reader->config->sequences, reader->config->sequence_count, sequence);
}

static void add_shapes(bq_reader *reader, bq_node *const *values, bq_workload *mention,
                       const bq_filter *filter)
{
    if (values[SEQUENCE])
        add_sequence(reader, values[SEQUENCE], mention, filter);
    bq_node *shapes = values[SHAPES], *shape;
    for (size_t i = 0; (shape = bq_read_item(reader, shapes, "shapes", i)); i++) {
        size_t line = read_shape(reader, shape, &mention->problem);
        bq_add_workload(reader, line, mention, filter);
    }
}

static void add_combinations(bq_reader *reader, bq_node *const *values, bq_workload *mention,
                             const bq_filter *filter)
{
    bq_problem *problem = &mention->problem;
    bq_node *format, *dtype;
    for (size_t i = 0; (format = bq_read_item(reader, values[FORMAT], "format", i)); i++) {
        problem->format = bq_read_format(reader, format);
        if (!values[ACTIVATION])
            add_shapes(reader, values, mention, filter);
        for (size_t j = 0; (dtype = bq_read_item(reader, values[ACTIVATION], "activation", j));
             j++) {
            problem->activation =
                bq_read_named(reader, dtype, "activation", bq_dtype_name, INT_MAX);
            add_shapes(reader, values, mention, filter);
        }
    }
}

static void add_training(bq_reader *reader, bq_node *const *values, bq_workload mention,
                         const bq_filter *filter)
{
    bq_problem problems[BQ_MOST_TRAINING_PROBLEMS];
    size_t count = bq_read_backward(reader, values[BACKWARD_OVERRIDE], &mention.problem, problems);
    for (size_t i = 0; i < count; i++) {
        mention.problem = problems[i];
        add_combinations(reader, values, &mention, filter);
    }
}

enum { WEIGHT_ONLY, QUANTIZED, AUTO, COMPARE, SCALINGS = BQ_SCALING_PREQUANTIZED + 1 };

static bool compares_forms(bq_node *const *values)
{
    const char *text =
        values[QUANTIZE_ACTIVATIONS] ? bq_node_text(values[QUANTIZE_ACTIVATIONS]) : NULL;
    return text && bq_word_means(text, "compare");
}

/* For each of those forms in turn, a bit for each scaling. */
static unsigned read_forms(bq_reader *reader, bq_node *const *values)
{
    static const char *const names[] = { "false", "true", "auto", "compare", NULL };
    unsigned scalings = values[SCALING] ? 0 : 1U << BQ_SCALING_DYNAMIC;
    bq_node *list = compares_forms(values) ? NULL : values[QUANTIZE_ACTIVATIONS];
    unsigned forms = list ? 0 : 1;
    const char *key = keys[QUANTIZE_ACTIVATIONS];
    bq_node *item;
    for (size_t i = 0; (item = bq_read_item(reader, values[SCALING], "scaling", i)); i++)
        scalings |= 1U << bq_read_named(reader, item, "scaling", bq_scaling_name, INT_MAX);
    for (size_t i = 0; (item = bq_read_item(reader, list, key, i)); i++) {
        int form = bq_read_choice(reader, item, key, names);
        if (form == COMPARE)
            bq_refuse_value(reader, item, key, "it alone, and not in a list");
        forms |= form == WEIGHT_ONLY ? 1 : scalings << form * SCALINGS;
    }
    if (forms >> (AUTO * SCALINGS + BQ_SCALING_PREQUANTIZED))
        bq_refuse(reader, bq_node_line(values[SCALING]),
                  "scaling is prequantized, which has no weight-only form; expected dynamic or "
                  "static beside quantize_activations: auto");
    if (values[SCALING] && forms == 1)
        bq_refuse(reader, bq_node_line(values[SCALING]),
                  "scaling is for quantized activations; expected quantize_activations: true too");
    return forms;
}

static void check_keys(bq_reader *reader, bq_node *node, bq_node *const *values)
{
    static const int rivals[][2] = { { MODEL, SHAPES }, { MODEL, SEQUENCE }, { SEQUENCE, SHAPES } };
    for (size_t i = 0; i < BQ_COUNT(rivals); i++)
        if (values[rivals[i][0]] && values[rivals[i][1]])
            bq_refuse(reader, bq_node_line(values[rivals[i][0]]),
                      "a workload has both %s and %s; expected one of them", keys[rivals[i][0]],
                      keys[rivals[i][1]]);
    for (size_t i = 0; values[MODEL] && keys[i]; i++) {
        bool taken = i == index_of("function") || i == index_of("gating") ||
                     i == index_of("activation_format") || i == index_of("batch_invariant");
        if (values[i] && (i == BACKWARD_OVERRIDE || (i >= KEY_COUNT && !taken)))
            bq_refuse(reader, bq_node_line(values[i]), "%s is for a workload with shapes", keys[i]);
    }
    if (values[MODEL])
        return;
    if (compares_forms(values))
        bq_refuse(reader, bq_node_line(values[QUANTIZE_ACTIVATIONS]),
                  "compare is for a workload with a model; expected [false, true] beside shapes");
    for (int key = MODEL + 1; key < KEY_COUNT; key++)
        if (values[key])
            bq_refuse(reader, bq_node_line(values[key]), "%s is for a workload with a model",
                      keys[key]);
    if (!values[FORMAT] || !(values[SHAPES] || values[SEQUENCE]))
        bq_refuse(reader, bq_node_line(node),
                  "a workload has no %s; expected format and shapes, or a model",
                  values[FORMAT] ? "shapes" : "format");
}

void bq_read_workload(bq_reader *reader, bq_node *node)
{
    const bq_keys workload = { "a workload", bq_workload_keys(), NULL, bq_config_keys,
                               "it belongs at the top level" };
    bq_node *values[BQ_COUNT(keys)] = { 0 };
    bq_read_mapping(reader, node, &workload, values);

    bq_workload mention = { .problem = BQ_INIT(bq_problem, .activation = BQ_DTYPE_BF16) };
    mention.problem.op = bq_read_named(reader, values[OP], "op", bq_operation_name, INT_MAX);
    check_keys(reader, node, values);
    mention.problem.function = bq_operation_describe(mention.problem.op)->function;
    mention.problem.gating = bq_operation_describe(mention.problem.op)->gating;
    read_fields(reader, values + KEY_COUNT, &mention.problem);
    if (values[SEQUENCE] && (mention.problem.op != BQ_OP_DENSE || values[BACKWARD_OVERRIDE]))
        bq_refuse(
            reader, bq_node_line(values[SEQUENCE]),
            "a sequence is of dense forward calls; expected `other` in place of any other kernel");
    mention.asked_for = !values[MODEL];
    mention.routing = bq_read_routing(reader, values[ROUTING]);
    if (mention.routing && !bq_operation_describe(mention.problem.op)->routing && !values[MODEL])
        bq_refuse(reader, bq_node_line(values[ROUTING]), "routing is for experts, and op is %s",
                  bq_operation_name((int)mention.problem.op));
    mention.weight = bq_read_positive(reader, values[WEIGHT], "weight");
    int named = bq_read_named(reader, values[ENGINE], "engine", bq_engine_row_name, INT_MAX);
    const bq_engine_row *engine = values[ENGINE] ? bq_engine_row_at(named) : &bq_no_engine;
    if (!values[TOKENS])
        append_usual_tokens(&mention, engine, compares_forms(values));
    read_tokens(reader, values[TOKENS], &mention);
    const bq_filter_nodes filter = { values[STRATEGIES], values[FAMILIES], values[EXCLUDE_FAMILIES],
                                     values[AXES] };
    const bq_model_nodes model = { values[MODEL],
                                   values[FORMAT],
                                   values[ACTIVATION],
                                   values[TENSOR_PARALLEL],
                                   values[EXPERT_PARALLEL],
                                   values[FQNS],
                                   values[UNFUSED],
                                   values[index_of("function")],
                                   values[index_of("gating")],
                                   values[QUANTIZE_ACTIVATIONS],
                                   values[SCALING],
                                   engine,
                                   compares_forms(values) };
    const bq_filter *allowed = bq_read_filter(reader, &filter);
    unsigned forms = read_forms(reader, values);
    if (values[BACKWARD_OVERRIDE] && values[QUANTIZE_ACTIVATIONS] &&
        forms != 1U << QUANTIZED * SCALINGS)
        bq_refuse(reader, bq_node_line(values[QUANTIZE_ACTIVATIONS]),
                  "training quantizes activations dynamically; expected no quantize_activations "
                  "and no scaling beside backward_override");
    bq_x_format x_format = mention.problem.activation_format;
    for (int form = 0; forms >> form; form++) {
        if (!(forms >> form & 1))
            continue;
        mention.problem.quantize_activations = form / SCALINGS != WEIGHT_ONLY;
        mention.problem.quantize_auto = form / SCALINGS == AUTO;
        mention.problem.scaling = form % SCALINGS;
        mention.problem.activation_format = form || forms == 1 ? x_format : BQ_X_FORMAT_WEIGHTS;
        if (values[MODEL])
            bq_read_models(reader, &model, &mention, allowed);
        else
            add_training(reader, values, mention, allowed);
    }
    free(mention.tokens);
}
