/*
 * An interpreter of PTX, for kernels whose instructions no card at hand can run. It executes what
 * the real compiler emits, so it tests the text of inline assembly and the bits of descriptors. Its
 * own beliefs about Blackwell are held to other compilers' kernels: see witnessed.c.
 *
 * Global addresses are the host's. One launch runs at a time.
 */
#ifndef BQ_TESTS_PTX_INTERPRETER_H
#define BQ_TESTS_PTX_INTERPRETER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tensor_map.h"

#pragma GCC visibility push(default)

typedef struct ptx_program ptx_program;

typedef struct ptx_launch {
    uint32_t blocks[3], threads, cluster, shared_bytes;
    /* The device: how many multiprocessors, and what each holds. */
    uint32_t multiprocessors, most_threads, most_shared_bytes;
    uint32_t seed; /* of the order of warps */
    bool late;     /* asynchronous work ends as late as it may, and otherwise at once */
} ptx_launch;

/* Why this thread's last call failed. */
const char *ptx_error(void);

/* Decodes a module of one kernel. NULL if it has anything that the interpreter does not know. */
ptx_program *ptx_load(const char *text);
void ptx_free(ptx_program *program);
const char *ptx_entry(const ptx_program *program);
size_t ptx_static_shared_bytes(const ptx_program *program);
size_t ptx_argument_bytes(const ptx_program *program, size_t index); /* 0 past the last */
bool ptx_uses_tensor_memory(const ptx_program *program);

/* How many of the launch's blocks share a multiprocessor. */
uint32_t ptx_resident_blocks(const ptx_program *program, const ptx_launch *launch);

/* False if the kernel breaks a rule or deadlocks. */
bool ptx_run(const ptx_program *program, const ptx_launch *launch, void *const *arguments);

/* For the witnesses' test. Both lists end with NULL. */
const char *ptx_witnessed_form(size_t row);
bool ptx_take_met(size_t row); /* whether the form has run since the last such call */
const char *ptx_wrong_belief(size_t index);
void ptx_plant(const char *belief); /* NULL for none */

#pragma GCC visibility pop

#endif
