/* A launch as it runs, and what an instruction's function may do to it. */
#ifndef BQ_TESTS_PTX_MACHINE_H
#define BQ_TESTS_PTX_MACHINE_H

#include <string.h>

#include "program.h"

enum { MOST_RANKS = 16, NAMED_BARRIERS = 16 };
enum { TENSOR_LANES = 128, TENSOR_COLUMNS = 512, COLUMN_UNIT = 32 };

#define ALL_LANES 0xFFFFFFFFU
// NOLINTBEGIN(bugprone-macro-parentheses): these declare their first argument
#define EACH_LANE(lane) for (u32 lane = 0; lane < LANES; lane++)
#define EACH_BIT(bit, mask)                                                                        \
    for (u32 bit##_left = (mask), bit; bit##_left && (bit = __builtin_ctz(bit##_left), 1);         \
         bit##_left &= bit##_left - 1)
// NOLINTEND(bugprone-macro-parentheses)

typedef struct ptx_block ptx_block;

/* Something asynchronous that a thread has started. */
typedef struct ptx_work {
    void (*finish)(const struct ptx_work *work);
    ptx_warp *warp;
    const ptx_instruction *in;
    u64 values[7];
    u32 group;
} ptx_work;

/* A thread's work that ends in order. Its counts never go down. */
typedef struct ptx_queue {
    ptx_work *items;
    u32 room, started, finished, groups;
} ptx_queue;

typedef enum ptx_engine { SMALL_COPIES, BULK_STORES, TENSOR_CORE, ENGINES } ptx_engine;

/* What follows an instruction, for the lanes that ran it. */
typedef enum ptx_outcome {
    GO_ON,
    BRANCH,
    EXIT,
    RETRY, /* they must wait, and run it again */
    SPIN,  /* they may be waiting in a loop, so all others get a turn */
    PAUSE, /* the warp's turn is over */
} ptx_outcome;

typedef struct ptx_path {
    u32 next, lanes;
} ptx_path;

typedef struct ptx_columns {
    u64 bits[TENSOR_COLUMNS / 64];
} ptx_columns;

struct ptx_warp {
    ptx_slot *banks[2];
    u32 mask;    /* the lanes that run this instruction */
    u32 present; /* those, and the ones that its guard leaves out */
    u32 live, index;
    ptx_outcome outcome;
    ptx_block *block;
    u8 *local;
    ptx_path paths[LANES];
    u32 path_count;
    bool arrived; /* at a barrier that it still waits on */
    u32 round, cluster_round;
    ptx_columns loading, storing; /* of tensor memory, and not yet waited for */
    ptx_queue queues[ENGINES][LANES];
};

typedef struct ptx_barrier {
    u32 warps, round;
    u32 threads; /* that it waits for, or 0 for all */
} ptx_barrier;

typedef struct ptx_multiprocessor {
    u32 blocks;
    const ptx_block *owners[TENSOR_COLUMNS / COLUMN_UNIT];
    u32 (*cells)[TENSOR_COLUMNS];
} ptx_multiprocessor;

typedef struct ptx_cluster {
    ptx_block *blocks;
    u32 live_warps;
    ptx_barrier barrier;
} ptx_cluster;

struct ptx_block {
    u8 *shared;
    u32 rank, index[3], live_warps;
    ptx_cluster *cluster;
    ptx_multiprocessor *home;
    ptx_warp *warps;
    ptx_barrier barriers[NAMED_BARRIERS];
    u32 unfinished; /* asynchronous work that its threads started */
    u32 products;   /* unfinished work on its tensor memory */
    u32 wanted_columns, granted_column;
    bool granted, relinquished;
};

typedef struct ptx_machine {
    const ptx_program *program;
    ptx_launch launch;
    u32 warps, shared_end; /* of a block */
    u64 random;
    bool changed;        /* something that another warp could see, in this round */
    bool timed_out;      /* nothing has for a while */
    bool reporting;      /* a deadlock */
    u64 checked_product; /* the choices of the last one, which have witnesses */
    ptx_warp *running;
    ptx_multiprocessor *multiprocessors;
    _Alignas(128) u8 parameters[PARAMETER_BYTES];
} ptx_machine;

extern ptx_machine ptx_gpu;

static inline u32 ptx_random(u32 below)
{
    ptx_gpu.random = ptx_gpu.random * 6364136223846793005U + 1442695040888963407U;
    return (ptx_gpu.random >> 32) * below >> 32;
}

/* Operands. */

static inline u32 *narrow(const ptx_warp *warp, const ptx_operand *operand)
{
    return warp->banks[operand->bank][operand->slot].lanes;
}

static inline u64 *wide(const ptx_warp *warp, const ptx_operand *operand)
{
    return (u64 *)(warp->banks[operand->bank] + operand->slot + 1);
}

/* One lane's value at its register's width, with an address's offset. */
static inline u64 value_in(const ptx_warp *warp, const ptx_operand *operand, u32 lane)
{
    return operand->wide ? wide(warp, operand)[lane] + operand->offset
                         : narrow(warp, operand)[lane] + (u32)operand->offset;
}

static inline u32 true_lanes(const ptx_warp *warp, const ptx_operand *predicate)
{
    const u32 *values = narrow(warp, predicate);
    u32 lanes = 0;
    EACH_LANE (lane)
        lanes |= (values[lane] & 1) << lane;
    return predicate->negated ? ~lanes : lanes;
}

static inline u32 first_lane(const ptx_warp *warp)
{
    return __builtin_ctz(warp->mask);
}

static inline void put_narrow(const ptx_warp *warp, const ptx_operand *to, const void *values)
{
    u32 *restrict lanes = narrow(warp, to), mask = warp->mask;
    const u32 *restrict from = values;
    if (mask == ALL_LANES)
        EACH_LANE (lane)
            lanes[lane] = from[lane];
    else
        EACH_LANE (lane)
            lanes[lane] ^= (lanes[lane] ^ from[lane]) & -(mask >> lane & 1);
}

static inline void put_wide(const ptx_warp *warp, const ptx_operand *to, const void *values)
{
    u64 *restrict lanes = wide(warp, to), mask = warp->mask;
    const u64 *restrict from = values;
    if (mask == ALL_LANES)
        EACH_LANE (lane)
            lanes[lane] = from[lane];
    else
        for (u64 lane = 0; lane < LANES; lane++)
            lanes[lane] ^= (lanes[lane] ^ from[lane]) & -(mask >> lane & 1);
}

static inline void put_same(const ptx_warp *warp, const ptx_operand *to, u32 value)
{
    u32 values[LANES];
    EACH_LANE (lane)
        values[lane] = value;
    put_narrow(warp, to, values);
}

/* A vector's item, or a value that stands for a vector of one. */
static inline const ptx_operand *item(const ptx_operand *operand, u32 index)
{
    return operand->shape == VECTOR ? &operand->items[index] : operand;
}

static inline u32 item_count(const ptx_operand *operand)
{
    return operand->shape == VECTOR ? operand->count : 1;
}

/*
 * The function of an instruction whose lanes are independent. The expression sees the sources as a,
 * b and c, of the types A, B and C, each 32 or 64 bits. Those that the instruction lacks are its
 * last.
 */
#define SOURCE(Type, index)                                                                        \
    ((const Type *)(narrow(warp, &in->operands[(index) < in->count ? (index) : in->count - 1]) +   \
                    (sizeof(Type) == 8) * LANES))
#define OPERATION(name, Result, A, B, C, expression)                                               \
    static void name(ptx_warp *restrict warp, const ptx_instruction *restrict in)                  \
    {                                                                                              \
        const A *as = SOURCE(A, 1);                                                                \
        const B *bs = SOURCE(B, 2);                                                                \
        const C *cs = SOURCE(C, 3);                                                                \
        Result results[LANES];                                                                     \
        EACH_LANE (lane) {                                                                         \
            __attribute__((unused)) A a = as[lane];                                                \
            __attribute__((unused)) B b = bs[lane];                                                \
            __attribute__((unused)) C c = cs[lane];                                                \
            results[lane] = (expression);                                                          \
        }                                                                                          \
        (sizeof(Result) == 8 ? put_wide : put_narrow)(warp, &in->operands[0], results);            \
    }

/* conversions.c: integers of any type, in registers of either width. */
void ptx_get_extended(const ptx_warp *warp, const ptx_operand *from, ptx_type type,
                      u64 values[LANES]);
void ptx_put_extended(const ptx_warp *warp, const ptx_operand *to, ptx_type type,
                      u64 values[LANES]);

/* turns.c. A warp runs until all of its lanes must wait. */
void ptx_take_turn(ptx_warp *warp);
/* Ends the instruction in RETRY or SPIN. The text says what for, in a deadlock's report. */
void ptx_wait(ptx_warp *warp, ptx_outcome outcome, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* After a signal, others may run at once: what the warp does next must not matter to them. */
void ptx_after_signal(ptx_warp *warp);

/* warps.c */
ptx_function ptx_do_nothing;
void ptx_leave_barriers(ptx_block *block); /* after one of its warps has ended */

/* memory.c. These take addresses in the cluster's shared memory, which must be in bounds. */
u8 *ptx_shared(const ptx_block *from, u32 address, u32 bytes);
u32 ptx_shared_address(const ptx_warp *warp, const ptx_instruction *in, u32 operand, u32 lane);

static inline u32 in_rank(u32 address, u32 rank)
{
    return address % (1 << RANK_SHIFT) | rank << RANK_SHIFT;
}

static inline u32 swizzled(u32 address, u32 line_bytes)
{
    return address ^ (address >> 3 & (line_bytes - 16));
}

/* mbarrier.c. Bytes are expected if positive, and have come if negative. */
void ptx_signal(const ptx_block *from, u32 barrier, s32 arrivals, s32 bytes);

/* asynchronous.c */
void ptx_start(ptx_work work); /* in no order */
void ptx_start_in(ptx_queue *queue, ptx_work work);
void ptx_start_signal_in(ptx_queue *queue, ptx_work work); /* which ends though no thread asks */
void ptx_finish_groups(ptx_queue *queue, u32 left);
bool ptx_finish_something(void);
void ptx_forget_work(void);

/* tensor_memory.c. The first lane's cells, from a column on, of which the block must own `count`.
 */
u32 *ptx_cells(const ptx_block *block, u32 column, u32 count);
/* That no warp's unfinished load or store meets the tensor core in these columns. */
void ptx_require_settled(const ptx_block *block, u32 column, u32 count, bool writing);
void ptx_require_freed(const ptx_block *block);

#endif
