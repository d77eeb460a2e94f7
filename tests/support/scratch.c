/* Failing, holding things until a test ends, and random numbers. */
#include "layers.h"

bq_context *context;
_Thread_local bq_stream own_stream;
_Thread_local struct failure failure;
_Thread_local uint64_t random_state;

#ifdef __SANITIZE_ADDRESS__
bool bare_memory = true;
#else
bool bare_memory;
#endif

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure.text, sizeof failure.text, format, arguments);
    va_end(arguments);
    if (failure.caught) {
        failure.caught = false;
        longjmp(failure.exit, 1);
    }
    fail_msg("%s", failure.text);
    abort();
}

void expect_status(bq_status status, bq_status expected, const char *part_of_message)
{
    if (status == expected && (status == BQ_OK || strstr(bq_last_error(), part_of_message)))
        return;
    failure.status = status;
    if (expected == BQ_OK)
        give_up("%s", bq_last_error());
    give_up("got status %d, \"%s\"; expected %d, \"%s\"", status,
            status == BQ_OK ? "accepted" : bq_last_error(), expected, part_of_message);
}

typedef struct held {
    struct held *next;
    void *thing;
    void (*drop)(void *);
    size_t reusable_bytes;
} held;

/* Allocating on a GPU is slow, so its memory is kept as spares, in powers of two. */
static _Thread_local held *holdings, *spares;

static void move_first(held **from, held **to)
{
    held *item = *from;
    *from = item->next;
    item->next = *to;
    *to = item;
}

static void drop_first(held **list)
{
    held *item = *list;
    *list = item->next;
    item->drop(item->thing);
    free(item);
}

void *hold(void *thing, void (*drop)(void *))
{
    held *item = malloc(sizeof *item);
    if (!item)
        abort();
    *item = (held){ holdings, thing, drop, 0 };
    holdings = item;
    return thing;
}

void *scratch(size_t count, size_t bytes)
{
    void *memory = calloc(count ? count : 1, bytes);
    if (!memory)
        abort();
    return hold(memory, free);
}

static void free_on_device(void *memory)
{
    bq_memory_free(context, memory);
}

void *device_scratch(size_t bytes)
{
    size_t rounded = bare_memory || bytes > 1 << 26 ? 0 : 4096;
    while (rounded && rounded < bytes)
        rounded *= 2;
    for (held **spare = &spares; *spare; spare = &(*spare)->next) {
        if ((*spare)->reusable_bytes == rounded) {
            move_first(spare, &holdings);
            return holdings->thing;
        }
    }
    void *memory = NULL;
    OK(bq_memory_allocate(context, rounded ? rounded : bytes + !bytes, &memory));
    hold(memory, free_on_device);
    holdings->reusable_bytes = rounded;
    return memory;
}

const void *scratch_mark(void)
{
    return holdings;
}

void release_scratch(const void *mark)
{
    while (holdings && holdings != mark) {
        if (holdings->reusable_bytes)
            move_first(&holdings, &spares);
        else
            drop_first(&holdings);
    }
}

int free_scratch(void **state)
{
    release_scratch(NULL);
    while (spares)
        drop_first(&spares);
    return 0;
}

int run_on(const char *device, const struct CMUnitTest *tests, size_t count)
{
    if (bq_context_create(device, &context) != BQ_OK) {
        printf("skipped: %s\n", bq_last_error());
        return strcmp(device, "cpu") == 0 ? EXIT_FAILURE : 77;
    }
    int failures = _cmocka_run_group_tests(device, tests, count, NULL, NULL);
    free_scratch(NULL);
    bq_context_destroy(context);
    return failures != 0;
}

uint64_t next_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 31)) * 0xd6e8feb86659fd93U;
    bits = (bits ^ (bits >> 31)) * 0xd6e8feb86659fd93U;
    return bits ^ (bits >> 31);
}

uint32_t random_below(uint32_t bound)
{
    return (uint32_t)((next_random(&random_state) >> 32) * bound >> 32);
}

void *random_values(bq_dtype dtype, int64_t count)
{
    float *values = scratch((size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)random_below(1 << 24) * 0x1p-23F - 1;
    void *typed = scratch((size_t)count, bq_dtype_bytes(dtype));
    bq_from_floats(dtype, values, typed, (size_t)count);
    return typed;
}
