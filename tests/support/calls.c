/* Calls on a device, from arguments on the host, and their outputs beside the reference's. */
#include "layers.h"

enum { GUARD_BYTES = 256, UNWRITTEN = 0xff };

const char *describe_call(const layer *self, const bq_op *op, int64_t tokens)
{
    static char text[3 * BQ_JSON_BYTES];
    char json[BQ_JSON_BYTES];
    bq_choice choice = { .size = sizeof choice };
    OK(bq_problem_to_json(&self->problem, json));
    if (bq_op_explain(op, &BQ_INIT(bq_args, .tokens = tokens), &choice) != BQ_OK)
        choice.family = choice.params = "?";
    snprintf(text, sizeof text, "%s, %lld tokens, %s %s", json, (long long)tokens, choice.family,
             choice.params);
    return text;
}

typedef struct uploads {
    void *memory[16];
    size_t count;
} uploads;

/* `shift` is the elements that lie between an aligned address and the copy. */
static void *upload(uploads *all, int shift, const void *host, int64_t count, size_t element_bytes)
{
    if (!host)
        return NULL;
    void **memory = &all->memory[all->count++];
    OK(bq_memory_allocate(context, (size_t)(shift + count) * element_bytes, memory));
    char *start = (char *)*memory + (size_t)shift * element_bytes;
    OK(bq_memory_copy(context, start, host, (size_t)count * element_bytes, NULL));
    return start;
}

static bq_args upload_inputs(const layer *self, bq_args args, uploads *all)
{
    const bq_geometry *sizes = &self->sizes;
    size_t element = bq_dtype_bytes(self->problem.activation);
    int odd = self->odd_addresses;
    int64_t slot_rows = args.slot_rows ? args.slot_rows : 1;
    int64_t picks = args.tokens / slot_rows * sizes->picks;
    int64_t x_rows = args.x_slots ? args.x_slots * slot_rows : args.tokens;
    if (self->problem.scaling == BQ_SCALING_PREQUANTIZED) {
        bq_activation_sizes x = bq_activation_sizes_of(self->problem.format, sizes->inputs);
        int64_t last_scale =
            (x_rows - 1) * args.x_scale_row_stride + (x.blocks - 1) * args.x_scale_column_stride;
        args.x = upload(all, odd, args.x, (x_rows - 1) * args.x_stride + x.code_bytes, 1);
        args.x_scales = upload(all, odd, args.x_scales, last_scale + 1, (size_t)x.scale_bytes);
    } else {
        args.x = upload(all, odd, args.x, (x_rows - 1) * args.x_stride + sizes->inputs, element);
        args.x_scales = upload(all, odd, args.x_scales, 1, sizeof(float));
    }
    args.x_tensor_scale = upload(all, odd, args.x_tensor_scale, 1, sizeof(float));
    args.intermediate_tensor_scale =
        upload(all, odd, args.intermediate_tensor_scale, 1, sizeof(float));
    args.bias = upload(all, odd, args.bias, sizes->experts * sizes->width, element);
    args.down_bias = upload(all, odd, args.down_bias, sizes->experts * sizes->outputs, element);
    args.ids = upload(all, odd, args.ids, picks, sizeof(int32_t));
    args.x_ids = upload(all, odd, args.x_ids, picks, sizeof(int32_t));
    args.offsets = upload(all, odd, args.offsets, sizes->experts + 1, sizeof(int32_t));
    args.routing_weights = upload(all, odd, args.routing_weights, picks, sizeof(float));
    return args;
}

/* Filled memory between two guards of the same byte, on the host and on the device. */
typedef struct guarded {
    uint8_t *host, *device;
    size_t bytes;
    uint8_t fill;
} guarded;

static guarded guard(uploads *all, int shift_bytes, size_t bytes, uint8_t fill)
{
    size_t whole = bytes + 2 * GUARD_BYTES;
    uint8_t *host = malloc(whole);
    if (!host)
        abort();
    memset(host, fill, whole);
    uint8_t *device = upload(all, shift_bytes, host, (int64_t)whole, 1);
    return (guarded){ host + GUARD_BYTES, device + GUARD_BYTES, bytes, fill };
}

static bool is_filled(const uint8_t *bytes, size_t count, uint8_t fill)
{
    return !count || (bytes[0] == fill && memcmp(bytes, bytes + 1, count - 1) == 0);
}

static bool fetch_intact(const guarded *memory)
{
    OK(bq_memory_copy(context, memory->host - GUARD_BYTES, memory->device - GUARD_BYTES,
                      memory->bytes + 2 * GUARD_BYTES, NULL));
    return is_filled(memory->host - GUARD_BYTES, GUARD_BYTES, memory->fill) &&
           is_filled(memory->host + memory->bytes, GUARD_BYTES, memory->fill);
}

struct staged {
    const layer *layer;
    const bq_op *op;
    int64_t tokens, y_stride;
    uploads all;
    guarded y, workspace, intermediates;
    void *hosts_intermediates;
};

staged *stage_call(const layer *self, const bq_op *op, const bq_args *args, uint8_t garbage,
                   bq_args *call)
{
    size_t element = bq_dtype_bytes(self->sizes.output);
    staged *stage = scratch(1, sizeof *stage);
    *stage = (staged){ self, op, args->tokens, .y_stride = args->y_stride };
    *call = upload_inputs(self, *args, &stage->all);
    stage->y = guard(&stage->all, self->odd_addresses * (int)element,
                     (size_t)(args->tokens * args->y_stride) * element, UNWRITTEN);
    stage->workspace = guard(&stage->all, 0, bq_op_workspace_bytes(op, args->tokens), garbage);
    if ((stage->hosts_intermediates = args->intermediates)) {
        size_t own = bq_dtype_bytes(self->problem.activation);
        int64_t count = args->tokens * self->sizes.picks * self->problem.intermediate;
        stage->intermediates =
            guard(&stage->all, self->odd_addresses * (int)own, (size_t)count * own, UNWRITTEN);
        call->intermediates = stage->intermediates.device;
    }
    call->y = stage->y.device;
    call->workspace = stage->workspace.device;
    call->workspace_bytes = stage->workspace.bytes;
    return stage;
}

float *take_outputs(const staged *stage)
{
    const layer *self = stage->layer;
    size_t outputs = (size_t)self->sizes.outputs, element = bq_dtype_bytes(self->sizes.output);
    size_t stride = (size_t)stage->y_stride * element, width = outputs * element;
    const guarded *y = &stage->y;
    bool intact = fetch_intact(y) && fetch_intact(&stage->workspace);
    if (stage->hosts_intermediates) {
        intact = intact && fetch_intact(&stage->intermediates);
        memcpy(stage->hosts_intermediates, stage->intermediates.host, stage->intermediates.bytes);
    }
    float *values = scratch((size_t)stage->tokens * outputs, sizeof *values);
    for (size_t row = 0; row < (size_t)stage->tokens; row++) {
        intact = intact && is_filled(y->host + row * stride + width, stride - width, UNWRITTEN);
        bq_to_floats(self->sizes.output, y->host + row * stride, values + row * outputs, outputs);
    }
    if (!intact)
        fail_msg("%s: it wrote out of bounds", describe_call(self, stage->op, stage->tokens));
    OK(bq_memory_copy(context, y->device, memset(y->host, UNWRITTEN, y->bytes), y->bytes, NULL));
    return values;
}

void unstage(staged *stage)
{
    free(stage->y.host - GUARD_BYTES);
    free(stage->workspace.host - GUARD_BYTES);
    if (stage->hosts_intermediates)
        free(stage->intermediates.host - GUARD_BYTES);
    while (stage->all.count)
        bq_memory_free(context, stage->all.memory[--stage->all.count]);
}

bool is_declined(const bq_op *op, const bq_args *call)
{
    return bq_op_explain(op, call, &(bq_choice){ .size = sizeof(bq_choice) }) == BQ_ERR_UNSUPPORTED;
}

float *try_call(const layer *self, const bq_op *op, const bq_args *args, uint8_t garbage)
{
    bq_args call;
    staged *stage = stage_call(self, op, args, garbage, &call);
    float *y = NULL;
    if (!is_declined(op, &call)) {
        OK(bq_op_run(op, &call, NULL));
        y = take_outputs(stage);
    }
    unstage(stage);
    return y;
}

float *run_call(const layer *self, const bq_op *op, const bq_args *args, uint8_t garbage)
{
    float *y = try_call(self, op, args, garbage);
    if (!y)
        fail_msg("%s", bq_last_error());
    return y;
}

bq_answer *answers_to(const layer *self, const bq_args *args)
{
    bq_answer *answers = scratch((size_t)(args->tokens * self->sizes.outputs), sizeof *answers);
    OK(bq_reference_call(&self->problem, self->parts, self->count, args, answers));
    return answers;
}

void check_outputs(const layer *self, const bq_op *op, const float *y, const bq_answer *answers,
                   int64_t tokens, bq_tally *tally)
{
    int64_t n = self->sizes.outputs;
    void *typed = scratch((size_t)n, sizeof(float));
    for (int64_t row = 0; row < tokens; row++, y += n, answers += n) {
        if (isnan(answers->value)) {
            for (int64_t i = 0; i < n; i++)
                if (!isnan(y[i]))
                    fail_msg("%s: skipped row %lld was written", describe_call(self, op, tokens),
                             (long long)row);
            continue;
        }
        bq_from_floats(self->sizes.output, y, typed, (size_t)n);
        bq_judging judging = bq_problem_judging(&self->problem, typed, answers, 1);
        if (self->problem.quantize_activations) /* judged a matmul at a time */
            judging.bound = bq_error_bound(self->problem.activation);
        bq_reference_judge(&judging, tally);
        if (tally->outliers)
            fail_msg("%s: row %lld is wrong; it starts with %g, for %g",
                     describe_call(self, op, tokens), (long long)row, y[0], answers->value);
    }
}
