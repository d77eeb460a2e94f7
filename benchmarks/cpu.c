/*
 * bench_cpu N K: libbq beside a plain read of memory, OpenBLAS and llama.cpp, on every processor.
 *
 * Contenders take turns in rounds, and each call is on the next copy of the weights, so all are
 * cold. libbq runs the plans of BQ_TABLE, or else the cost model's. Memory is left to the exit.
 */
#include "benchmarks/cpu.h"
#include "benchmarks/common.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bq_plans.h"
#include "cpu/blas.h"

enum { ROUNDS = 5, MOST_CALLS = ROUNDS * MOST_COPIES, READ_BYTES = 1 << 20, READ_STREAMS = 4 };

static void require(bq_status status)
{
    if (status == BQ_OK)
        return;
    fprintf(stderr, "bench_cpu: %s\n", bq_last_error());
    exit(1);
}

static void *allocate(bq_context *context, size_t bytes)
{
    void *memory = NULL;
    require(bq_memory_allocate(context, bytes + 1, &memory));
    memset(memory, 1, bytes);
    return memory;
}

/* Roughly normal. */
static float *random_floats(bq_context *context, int64_t count)
{
    float *values = allocate(context, (size_t)count * sizeof(float));
    uint64_t state = (uint64_t)count;
    for (int64_t i = 0; i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        uint64_t sum = (state >> 48) + (state >> 32 & 0xffff) + (state >> 16 & 0xffff);
        values[i] = (float)sum / 32767.5f - 3;
    }
    return values;
}

static void open_read(contender *self)
{
    size_copies(self,
                (size_t)bq_ceil_div(self->tensor->n * self->tensor->k, READ_BYTES) * READ_BYTES);
    for (int copy = 0; copy < self->copies; copy++)
        self->state[copy] = allocate(self->context, self->bytes);
}

/* One load fetches a whole line, so nothing but memory limits this. */
static void read_lines(const void *memory, int64_t index, int seat)
{
    (void)seat;
    const volatile char *bytes = (const char *)memory + index * READ_BYTES;
    for (int at = 0; at < READ_BYTES / READ_STREAMS; at += 64)
        for (int stream = 0; stream < READ_STREAMS; stream++)
            (void)bytes[stream * (READ_BYTES / READ_STREAMS) + at];
}

static void call_read(const contender *self, int copy)
{
    bq_pool_run(bq_context_device(self->context)->state, self->threads,
                (int64_t)self->bytes / READ_BYTES, read_lines, self->state[copy]);
}

static bq_problem problem_of(const contender *self)
{
    return BQ_INIT(bq_problem, .format = self->format, .activation = self->dtype,
                   .n = self->tensor->n, .k = self->tensor->k);
}

static void open_libbq(contender *self)
{
    bq_problem problem = problem_of(self);
    size_copies(self, bq_codes_bytes(self->format, problem.n, problem.k) +
                          bq_scales_bytes(self->format, problem.n, problem.k));
    if (self->tokens > 1)
        self->copies = 3; /* the other contenders' turns empty the caches */
    for (int copy = 0; copy < self->copies; copy++)
        require(bq_op_create(self->context, &problem, self->tensor, (bq_op **)&self->state[copy]));
    self->workspace_bytes = bq_op_workspace_bytes(self->state[0], self->tokens);
    self->workspace = allocate(self->context, self->workspace_bytes);
    bq_choice choice = BQ_INIT(bq_choice, .family = NULL);
    require(bq_op_explain(self->state[0], &BQ_INIT(bq_args, .tokens = self->tokens), &choice));
    self->plan = choice.params;
}

static void call_libbq(const contender *self, int copy)
{
    bq_args args = BQ_INIT(bq_args, .tokens = self->tokens, .x = self->x, .y = self->y,
                           .workspace = self->workspace, .workspace_bytes = self->workspace_bytes);
    require(bq_op_run(self->state[copy], &args, NULL));
}

static void open_sgemm(contender *self)
{
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    if (!library)
        return;
    self->workspace = dlsym(library, "cblas_sgemm");
    self->plan = bq_blas_library();
    self->bytes = (size_t)(self->tensor->n * self->tensor->k) * sizeof(float);
    self->copies = 3;
    for (int copy = 0; copy < self->copies; copy++) {
        self->state[copy] = allocate(self->context, self->bytes);
        require(bq_dequantize(self->tensor, 0, self->tensor->n, self->state[copy]));
    }
}

static void call_sgemm(const contender *self, int copy)
{
    enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };
    void (*sgemm)(int, int, int, int, int, int, float, const float *, int, const float *, int,
                  float, float *, int);
    *(void **)&sgemm = self->workspace;
    int n = (int)self->tensor->n, k = (int)self->tensor->k;
    sgemm(ROW_MAJOR, AS_IS, TRANSPOSED, (int)self->tokens, n, k, 1, self->x, k, self->state[copy],
          k, 0, self->y, n);
}

#define LIBBQ(format, dtype, tokens)                                                               \
    {                                                                                              \
        "libbq", "", BQ_FORMAT_##format, BQ_DTYPE_##dtype, tokens, .open = open_libbq, call_libbq  \
    }
#define PEER(name, tokens, opener, caller)                                                         \
    {                                                                                              \
        name, "", BQ_FORMAT_MXFP4, BQ_DTYPE_F32, tokens, .open = (opener), caller, true            \
    }

static contender contenders[] = {
    { "read", "", .open = open_read, call_read },
    LIBBQ(FP8_BLOCK, BF16, 1),
    LIBBQ(MXFP8, BF16, 1),
    LIBBQ(MXFP4, BF16, 1),
    LIBBQ(FP8_BLOCK, F32, 1),
    LIBBQ(MXFP8, F32, 1),
    LIBBQ(MXFP4, F32, 1),
#ifdef BQ_HAVE_GGML
    PEER("llama.cpp", 1, llama_open_plain, llama_call),
    PEER("llama.cpp repacked", 1, llama_open_repacked, llama_call),
#endif
    LIBBQ(FP8_BLOCK, BF16, 512),
    LIBBQ(MXFP8, BF16, 512),
    LIBBQ(MXFP4, BF16, 512),
    LIBBQ(FP8_BLOCK, F32, 512),
    PEER("sgemm", 512, open_sgemm, call_sgemm),
};

static void open_contender(contender *self, bq_context *context, const bq_tensor *tensor)
{
    self->context = context;
    self->tensor = tensor;
    self->threads = bq_context_device(context)->caps.units;
    float *x = random_floats(context, self->tokens * tensor->k);
    self->x = allocate(context, (size_t)(self->tokens * tensor->k) * sizeof(float));
    self->y = allocate(context, (size_t)(self->tokens * tensor->n) * sizeof(float));
    bq_from_floats(self->dtype, x, self->x, (size_t)(self->tokens * tensor->k));
    self->open(self);
}

static void take_turn(const contender *self, double *times_us)
{
    for (int copy = 0; copy < self->copies; copy++) {
        double start_us = now_us();
        self->call(self, copy);
        times_us[copy] = now_us() - start_us;
    }
    if (self->leaves_threads_spinning)
        usleep(250000);
}

/* The relative L2 error of the first token, against float64. */
static double error_of(const contender *self)
{
    int64_t n = self->tensor->n;
    bq_answer *answers = allocate(self->context, (size_t)n * sizeof *answers);
    bq_operands operands = { self->tensor, self->dtype, 1, self->x, self->tensor->k, NULL };
    require(bq_reference_matmul(&operands, 0, n, answers));
    bq_tally tally = { 0 };
    bq_reference_compare(self->dtype, self->y, n, answers, 1, n, &tally);
    return bq_tally_error(&tally);
}

static void report(const contender *self, double *times_us)
{
    size_t calls = (size_t)self->copies * ROUNDS;
    qsort(times_us, calls, sizeof *times_us, ascending);
    double median_us = times_us[calls / 2];
    printf("%-18s %9.0f us %5.1f GB/s", self->name, median_us,
           (double)self->bytes / median_us / 1e3);
    if (self->tokens)
        printf("  %-9s %-4s %3d tokens  error %.1e  %s", bq_format_name(self->format),
               bq_dtype_name(self->dtype), (int)self->tokens, error_of(self), self->plan);
    putchar('\n');
}

int main(int count, char **arguments)
{
    if (count != 3) {
        fprintf(stderr, "usage: bench_cpu N K\n");
        return 2;
    }
    int64_t n = strtoll(arguments[1], NULL, 10), k = strtoll(arguments[2], NULL, 10);
    bq_context *context = NULL;
    require(bq_context_create("cpu", &context));
    static bq_tensor tensors[BQ_COUNT(contenders)];
    static double times_us[BQ_COUNT(contenders)][MOST_CALLS];
    const float *weights = NULL;
    for (size_t i = 0; i < BQ_COUNT(contenders); i++) {
        size_t first = 0;
        while (contenders[first].format != contenders[i].format)
            first++;
        if (first == i) {
            require(bq_tensor_allocate(contenders[i].format, n, k, &tensors[i]));
            weights = weights ? weights : random_floats(context, n * k);
            require(bq_quantize(weights, BQ_SCALE_RCEIL, &tensors[i]));
        }
        open_contender(&contenders[i], context, &tensors[first]);
    }
    for (int round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < BQ_COUNT(contenders); i++)
            take_turn(&contenders[i], times_us[i] + round * contenders[i].copies);
    for (size_t i = 0; i < BQ_COUNT(contenders); i++)
        if (contenders[i].copies)
            report(&contenders[i], times_us[i]);
    return 0;
}
