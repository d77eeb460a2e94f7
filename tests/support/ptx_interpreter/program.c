/* A program's life. All of its memory is in chunks, so a load that fails halfway leaks nothing. */
#include "program.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 64 << 10 };

typedef struct ptx_chunk {
    struct ptx_chunk *next;
    size_t used, bytes;
    _Alignas(64) char data[];
} ptx_chunk;

void *ptx_allocate(ptx_program *program, size_t bytes)
{
    size_t alignment = bytes % 64 ? 8 : 64;
    ptx_chunk *chunk = program->chunks;
    if (!chunk || chunk->used + alignment + bytes > chunk->bytes) {
        size_t room = (bytes / CHUNK_BYTES + 1) * CHUNK_BYTES;
        if (!(chunk = aligned_alloc(64, sizeof *chunk + room)))
            ptx_fail("out of memory");
        *chunk = (ptx_chunk){ program->chunks, 0, room };
        program->chunks = chunk;
    }
    size_t start = (chunk->used + alignment - 1) / alignment * alignment;
    chunk->used = start + bytes;
    return memset(chunk->data + start, 0, bytes);
}

/* An array is full when its count is a power of two. */
void *ptx_grow(ptx_program *program, void *array, size_t count, size_t item_bytes)
{
    if (count & (count - 1))
        return array;
    void *larger = ptx_allocate(program, (count ? 2 * count : 1) * item_bytes);
    return count ? memcpy(larger, array, count * item_bytes) : larger;
}

static bool try_to_parse(ptx_program *program, const char *text)
{
    ptx_current = NULL;
    if (setjmp(ptx_escape))
        return false;
    if (!program)
        ptx_fail("out of memory");
    ptx_parse(program, text);
    return true;
}

ptx_program *ptx_load(const char *text)
{
    ptx_program *program = calloc(1, sizeof *program);
    if (try_to_parse(program, text))
        return program;
    ptx_free(program);
    return NULL;
}

void ptx_free(ptx_program *program)
{
    while (program && program->chunks) {
        ptx_chunk *first = program->chunks;
        program->chunks = first->next;
        free(first);
    }
    free(program);
}

const char *ptx_entry(const ptx_program *program)
{
    return program->entry;
}

size_t ptx_static_shared_bytes(const ptx_program *program)
{
    return program->dynamic_start - SHARED_START;
}

size_t ptx_argument_bytes(const ptx_program *program, size_t index)
{
    return program->parameters[index].bytes;
}

bool ptx_uses_tensor_memory(const ptx_program *program)
{
    return program->groups;
}
