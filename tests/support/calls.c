/*
 * One call, with every trap set. All around each input is NaN, so a stray read that is used spoils
 * an output. Each output and all around it start as 0xff, another NaN, so both an output that is
 * not written and a stray write show. The workspace is garbage, between guards.
 */
#include "layers.h"

enum { GUARD_BYTES = 4096, STRAY_ROWS = 2, UNWRITTEN = 0xff };

void copy_bytes(void *to, const void *from, size_t bytes)
{
    const bq_device *device = bq_context_device(context);
    OK(bytes ? device->driver->copy(device, to, from, bytes, own_stream) : BQ_OK);
}

void fill_bytes(void *to, uint8_t byte, size_t bytes)
{
    const bq_device *device = bq_context_device(context);
    OK(bytes ? device->driver->fill(device, to, byte, bytes, own_stream) : BQ_OK);
}

void finish(void)
{
    const bq_device *device = bq_context_device(context);
    OK(device->driver->synchronize(device, own_stream));
}

void *to_device(const void *from, size_t bytes)
{
    void *memory = device_scratch(bytes);
    OK(bq_memory_copy(context, memory, from, bytes, own_stream));
    return memory;
}

static guarded find_room(operand is, int64_t stride, int offset, bool bare)
{
    guarded array = { is, .stride = stride * is.element_bytes, .fill = UNWRITTEN };
    int64_t guard = bare ? 0 : GUARD_BYTES, last_row = is.columns * is.element_bytes;
    array.start = guard + offset * is.element_bytes;
    array.bytes = array.start + (is.rows ? (is.rows - 1) * array.stride + last_row : 0) + guard +
                  (!bare && is.stride_member ? STRAY_ROWS * array.stride : 0);
    array.device = device_scratch((size_t)array.bytes);
    return array;
}

guarded guard_bytes(const char *name, size_t bytes)
{
    operand is = { name, 0, 1, (int64_t)bytes, 1, 0, WORKSPACE };
    guarded array = find_room(is, is.columns, 0, bare_memory);
    fill_bytes(array.device, UNWRITTEN, (size_t)array.bytes);
    return array;
}

staged *stage_call(const layer *self, const bq_op *op, const bq_args *args, placement place)
{
    staged *stage = scratch(1, sizeof *stage);
    *stage = (staged){ self, .device = *args };
    stage->device.workspace_bytes = bq_op_workspace_bytes(op, args->tokens);
    stage->device.workspace = stage->device.workspace_bytes ? stage : NULL; /* present, as y is */
    stage->device.y = stage;
    operand present[MOST_OPERANDS];
    stage->count = list_operands(self, &stage->device, present);
    for (size_t i = 0; i < stage->count; i++) {
        const operand *is = &present[i];
        bool x = is->member == offsetof(bq_args, x), y = is->member == offsetof(bq_args, y);
        int64_t stride = is->columns, unit = place.rounding ? place.rounding : 1;
        if (is->stride_member && !(y && self->sizes.fixed_rows) &&
            (place.rounding || place.x_pad || place.y_pad))
            MEMBER_AT(int64_t, &stage->device, is->stride_member) = stride =
                (stride + unit - 1) / unit * unit + (x   ? place.x_pad
                                                     : y ? place.y_pad
                                                         : 2 * place.y_pad);
        int offset = x ? place.x_offset : y ? place.y_offset : place.other_offsets;
        guarded *array = &stage->arrays[i];
        *array = find_room(*is, stride, is->role == WORKSPACE ? 0 : offset,
                           bare_memory && is->role == INPUT);
        MEMBER_AT(void *, &stage->device, is->member) = array->device + array->start;
    }
    return stage;
}

static void load_input(guarded *array, const char *rows)
{
    size_t bytes = (size_t)array->bytes, row_bytes = array->is.columns * array->is.element_bytes;
    array->image = memset(scratch(bytes, 1), 0xff, bytes);
    for (size_t i = 0; array->is.element_bytes > 1 && i < bytes; i += 2)
        array->image[i] = (char)0xc1; /* a NaN that is told from an unwritten output */
    for (int64_t row = 0; row < array->is.rows; row++)
        memcpy(array->image + array->start + row * array->stride, rows + row * row_bytes,
               row_bytes);
    copy_bytes(array->device, array->image, bytes);
}

void load_call(staged *stage, const bq_args *args, int garbage)
{
    stage->host = *args;
    for (guarded *array = stage->arrays; array < stage->arrays + stage->count; array++) {
        if (array->is.role == INPUT) {
            load_input(array, MEMBER_AT(void *, args, array->is.member));
        } else if (array->is.role == OUTPUT || garbage != STALE) {
            array->fill = array->is.role == OUTPUT ? UNWRITTEN : (uint8_t)garbage;
            fill_bytes(array->device, array->fill, (size_t)array->bytes);
        }
    }
}

static void expect_filled(const guarded *array, const char *seen, int64_t from, int64_t to)
{
    if (from == to || ((uint8_t)seen[from] == array->fill &&
                       memcmp(seen + from, seen + from + 1, (size_t)(to - from - 1)) == 0))
        return;
    while ((uint8_t)seen[from] == array->fill)
        from++;
    int64_t at = from - array->start, stride = array->is.stride_member ? array->stride : INT64_MAX;
    give_up("wrote outside %s, at [%" PRId64 ",%" PRId64 "]", array->is.name, at / stride,
            at % stride / array->is.element_bytes);
}

/* Fetches all but the rows before `first_row`, and checks what lies around them. */
static const char *fetch(const guarded *array, int64_t first_row)
{
    char *seen = scratch((size_t)array->bytes, 1);
    int64_t from = array->start + first_row * array->stride;
    int64_t skipped = first_row ? array->start : 0, resumed = first_row ? from : 0;
    copy_bytes(seen, array->device, (size_t)skipped);
    copy_bytes(seen + resumed, array->device + resumed, (size_t)(array->bytes - resumed));
    finish();
    if (array->is.role == INPUT) {
        if (memcmp(seen, array->image, (size_t)array->bytes) != 0)
            give_up("wrote to %s, or beside it", array->is.name);
        return seen;
    }
    expect_filled(array, seen, 0, array->start);
    for (int64_t row = first_row; row < array->is.rows; row++) {
        int64_t begins = array->start + row * array->stride;
        expect_filled(array, seen, from, begins);
        from = begins + array->is.columns * array->is.element_bytes;
    }
    expect_filled(array, seen, from, array->bytes);
    return seen;
}

void check_guards(const guarded *array)
{
    fetch(array, array->is.rows);
}

void take_outputs(const staged *stage, int64_t first_row, float *y)
{
    bq_args fetched = stage->host;
    for (const guarded *array = stage->arrays; array < stage->arrays + stage->count; array++) {
        const operand *is = &array->is;
        bool is_y = is->member == offsetof(bq_args, y);
        const char *rows = fetch(array, is_y ? first_row : is->role == WORKSPACE) + array->start;
        for (int64_t row = first_row; is_y && row < is->rows; row++)
            bq_to_floats(stage->layer->sizes.output, rows + row * array->stride,
                         y + row * is->columns, (size_t)is->columns);
        size_t row_bytes = (size_t)(is->columns * is->element_bytes);
        for (int64_t row = 0; !is_y && is->role == OUTPUT && row < is->rows; row++)
            memcpy(MEMBER_AT(char *, &stage->host, is->member) + row * row_bytes,
                   rows + row * array->stride, row_bytes);
        if (is_y)
            fetched.y = (void *)rows, fetched.y_stride = stage->device.y_stride;
    }
    int64_t faults = fetched.gained ? bq_norm_faults(&stage->layer->problem, &fetched) : 0;
    if (faults)
        give_up("%" PRId64 " values for the next norm do not follow from y", faults);
}

float *run_call(const layer *self, const bq_op *op, const bq_args *args)
{
    staged *stage = stage_call(self, op, args, (placement){ 0 });
    float *y = scratch((size_t)(bq_output_rows(&self->sizes, args->tokens) * self->sizes.outputs),
                       sizeof *y);
    load_call(stage, args, 0xff);
    OK(bq_op_run(op, &stage->device, own_stream));
    take_outputs(stage, 0, y);
    return y;
}

/* The failure says where the wrong outputs lie, which often names the fault. */
void check_outputs(const layer *self, const float *y, const bq_answer *answers, int64_t rows,
                   bq_tally *tally)
{
    int64_t n = self->sizes.outputs, first = -1, last = 0, left = n, right = 0;
    int64_t wrong = 0, unwritten = 0, not_finite = 0;
    double bound = output_bound(self);
    double floor = bq_is_gradient(self->problem.op) ? 0 : bq_error_floor(self->problem.activation);
    float marker;
    bq_to_floats(self->sizes.output, &(uint32_t){ UINT32_MAX }, &marker, 1);
    for (int64_t i = 0; i < rows * n; i++) {
        double want = answers[i].value, error = fabs(y[i] - want);
        if (isnan(want) && isnan(y[i]))
            continue;
        tally->error_squares += error * error;
        tally->answer_squares += want * want;
        tally->outputs++;
        if (error <= bound * (2 * fabs(want) + 8 * answers[i].terms) + floor)
            continue;
        first = wrong++ ? first : i;
        last = i;
        left = i % n < left ? i % n : left;
        right = i % n > right ? i % n : right;
        unwritten += memcmp((const char *)&y[i], (const char *)&marker, sizeof marker) == 0;
        not_finite += !isfinite(y[i]);
    }
    if (wrong)
        give_up("%" PRId64 " of %" PRId64 " wrong (%" PRId64 " unwritten, %" PRId64
                " NaN or inf) in rows %" PRId64 "-%" PRId64 ", columns %" PRId64 "-%" PRId64
                "; y[%" PRId64 ",%" PRId64 "] is %.6g, not %.6g",
                wrong, rows * n, unwritten, not_finite - unwritten, first / n, last / n, left,
                right, first / n, first % n, y[first], answers[first].value);
}
