/*
 * A decoded kernel. Every operand is resolved to a slot, which is one word for each of a warp's 32
 * lanes, so that an instruction is a short loop that the host's compiler vectorizes.
 *
 * A 64-bit value takes the two slots after its own. Constants and special registers fill all three,
 * and so may be read at either width. A value narrower than 32 bits, which a predicate is too, may
 * have anything above it: its readers cut it.
 */
#ifndef BQ_TESTS_PTX_PROGRAM_H
#define BQ_TESTS_PTX_PROGRAM_H

#include <setjmp.h>

#include "interpreter.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { LANES = 32, MOST_OPERANDS = 10, MOST_PARAMETERS = 64, PARAMETER_BYTES = 4096 };

/* An address in shared memory holds its block's rank. The system keeps the first kilobyte. */
enum { RANK_SHIFT = 24, SHARED_START = 1024 };

typedef struct ptx_slot {
    _Alignas(64) u32 lanes[LANES];
} ptx_slot;

typedef enum ptx_kind {
    BITS,
    UNSIGNED,
    SIGNED,
    F64,
    F32,
    F16,
    BF16,
    E4M3,
    E5M2,
    E2M1,
    UE8M0,
    UE4M3
} ptx_kind;

typedef struct ptx_type {
    u8 kind, bits; /* of all of it */
    bool pair;
} ptx_type;

typedef enum ptx_space { GENERIC, GLOBAL, SHARED, CLUSTER, LOCAL, PARAMETER } ptx_space;
typedef enum ptx_bank { REGISTERS, CONSTANTS } ptx_bank;
typedef enum ptx_shape { VALUE, VECTOR, ADDRESS, LABEL } ptx_shape;

typedef struct ptx_operand {
    u32 slot;
    u8 bank, shape;
    bool wide, negated;
    s32 offset; /* of an address, or a label's instruction */
    u32 count;
    struct ptx_operand *items; /* a vector's values, an address's coordinates, or the p of d|p */
} ptx_operand;

/* The words of an instruction that its function may ask about. */
enum {
    FTZ = 1 << 0,
    SAT = 1 << 1,
    SATFINITE = 1 << 2,
    KEEP_NAN = 1 << 3,
    TRANS = 1 << 4,
    TOWARD_ZERO = 1 << 5,
    DOWNWARD = 1 << 6,
    UPWARD = 1 << 7,
    POLLS = 1 << 8,
    MULTICAST = 1 << 9,
    HINTED = 1 << 10,
    ONE_BLOCK = 1 << 11,
    PAIRED = 1 << 12,
    ALIGNED = 1 << 13,
};

typedef struct ptx_warp ptx_warp;
typedef struct ptx_instruction ptx_instruction;
typedef void ptx_function(ptx_warp *warp, const ptx_instruction *in);

/*
 * A row of a table of instructions. Its `words` must all be there, in order, and | separates the
 * choices for one. Its `options` may stand anywhere. Its `operands` are a letter each: d is
 * written, s read, m both, a an address and l a label. Those after a / may be left out.
 */
typedef struct ptx_form {
    const char *words, *options, *operands;
    ptx_function *run;
    int variant;
    bool whole_warp; /* even without the word "aligned" */
} ptx_form;

struct ptx_instruction {
    ptx_function *run;
    ptx_operand *operands, *guard;
    u32 flags;
    int variant;
    ptx_type types[5];
    u8 count, space, vector;
    u8 relations; /* that make a comparison true */
    int line;
    const ptx_form *form;
    const char *text;
};

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

typedef enum ptx_source {
    THREAD,
    LANE,
    WARP,
    THREADS,
    BLOCK_X,
    BLOCK_Y,
    BLOCK_Z,
    BLOCKS_X,
    BLOCKS_Y,
    BLOCKS_Z,
    RANK,
    RANKS,
    CLUSTER_X,
    CLUSTERS_X,
    LOWER_LANES,
    MULTIPROCESSOR,
    DYNAMIC_BYTES,
    SHARED_BASE,
    SOURCES
} ptx_source;

/* A register that is filled when its warp starts. */
typedef struct ptx_preset {
    u32 slot, source, plus;
} ptx_preset;

struct ptx_program {
    const char *entry;
    ptx_instruction *code;
    ptx_slot *constants;
    ptx_preset *presets;
    u32 length, constant_slots, preset_count, register_slots;
    u32 dynamic_start, local_bytes; /* the first is an offset in shared memory */
    u32 most_threads, cluster;      /* 0 where the kernel does not say */
    u32 groups;                     /* ONE_BLOCK or PAIRED, if it uses tensor memory */
    struct {
        u32 offset, bytes;
    } parameters[MOST_PARAMETERS + 1];
    struct ptx_chunk *chunks;
};

/* errors.c. A failure jumps to `ptx_escape`, which the public functions set. */
extern _Thread_local jmp_buf ptx_escape;
extern _Thread_local const ptx_instruction *ptx_current;
_Noreturn void ptx_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void ptx_add_to_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

static inline void ptx_require(bool holds, const char *rule)
{
    if (__builtin_expect(!holds, 0))
        ptx_fail("the GPU requires that %s", rule);
}

/* program.c. Zeroed memory that lasts as long as the program, and arrays that grow in it. */
void *ptx_allocate(ptx_program *program, size_t bytes);
void *ptx_grow(ptx_program *program, void *array, size_t count, size_t item_bytes);
#define APPEND(program, array, count)                                                              \
    ((array) = ptx_grow(program, array, count, sizeof *(array)), &(array)[(count)++])

/* parse.c leaves a register's number in `slot`, and registers.c gives it a real one. */
void ptx_parse(ptx_program *program, const char *text);
void ptx_assign_slots(ptx_program *program, u32 registers);

/* decode.c finds an instruction's row, and reads its words. */
void ptx_decode(ptx_program *program, ptx_instruction *in);
bool ptx_is_among(const char *word, size_t length, const char *choices); /* which end at a dot */
bool ptx_type_named(const char *word, size_t length, ptx_type *type);
char ptx_role(const ptx_instruction *in, u32 operand);

/* Each ends with an empty row. */
extern const ptx_form ptx_integer_forms[], ptx_float_forms[], ptx_conversion_forms[],
    ptx_memory_forms[], ptx_warp_forms[], ptx_mbarrier_forms[], ptx_copy_forms[],
    ptx_tensor_memory_forms[], ptx_warp_product_forms[], ptx_tcgen05_forms[];

/* floats.c: runs the row's function under the instruction's rounding. */
ptx_function ptx_run_directed;

/* witnessed.c. Both fail unless the table lists the form. */
void ptx_check_instruction(const ptx_instruction *in);
void ptx_check_form(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
