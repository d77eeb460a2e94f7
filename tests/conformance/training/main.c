/* Gradients and master weights on one device: test_training DEVICE [--few] */
#include "training.h"

enum { EXIT_SKIP = 77, GUARD_BYTES = 4096, GUARD_BYTE = 0xfe };

bool few;

typedef struct buffer {
    struct buffer *next;
    char *memory;
    size_t start, bytes;
} buffer;

static buffer *buffers;

void *to_device(const void *from, size_t bytes, size_t shift)
{
    buffer *made = scratch(1, sizeof *made);
    *made = (buffer){ buffers, NULL, GUARD_BYTES + shift, bytes };
    size_t all = made->start + bytes + GUARD_BYTES;
    char *image = memset(scratch(all, 1), GUARD_BYTE, all);
    if (from)
        memcpy(image + made->start, from, bytes);
    else
        memset(image + made->start, 0xff, bytes);
    OK(bq_memory_allocate(context, all, (void **)&made->memory));
    buffers = made;
    OK(bq_memory_copy(context, made->memory, image, all, NULL));
    return made->memory + made->start;
}

void *from_device(const void *from, size_t bytes)
{
    void *copy = scratch(bytes, 1);
    OK(bq_memory_copy(context, copy, from, bytes, NULL));
    return copy;
}

int check_guards_and_free(void **state)
{
    int broken = 0;
    for (; buffers; buffers = buffers->next) {
        const char *start = buffers->memory + buffers->start;
        const uint8_t *before = from_device(start - GUARD_BYTES, GUARD_BYTES);
        const uint8_t *after = from_device(start + buffers->bytes, GUARD_BYTES);
        for (int i = 0; i < GUARD_BYTES; i++)
            broken |= before[i] != GUARD_BYTE || after[i] != GUARD_BYTE;
        bq_memory_free(context, buffers->memory);
    }
    if (broken)
        print_error("a call wrote outside its buffers\n");
    return free_scratch(state) || broken;
}

int main(int count, char **arguments)
{
    few = count == 3 && strcmp(arguments[2], "--few") == 0;
    if (count != 2 + few) {
        fputs("usage: test_training DEVICE [--few]\n", stderr);
        return 2;
    }
    if (bq_context_create(arguments[1], &context) != BQ_OK) {
        printf("skipped: %s\n", bq_last_error());
        return EXIT_SKIP;
    }
    int failures = run_gradient_tests() + run_master_tests();
    bq_context_destroy(context);
    return failures != 0;
}
