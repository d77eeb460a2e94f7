/*
 * MLX's cases for gather_qmm, on every family: test_gather DEVICE. 32 slots over 8 experts,
 * with one or four rows a slot, in both MX formats and every type.
 */
#include "tests/conformance/hip/cases.h"

enum { EXPERTS = 8, SLOTS = 32, LEAST_OUTPUTS = 4096 };
typedef enum routing { UNSORTED, SORTED, SHARED_X, ROUTINGS } routing;

static int ascending(const void *first, const void *second)
{
    return *(const int32_t *)first - *(const int32_t *)second;
}

static bq_args args_for(const layer *self, routing kind, int64_t slot_rows)
{
    bq_args args = random_args(self, SLOTS * slot_rows);
    args.slot_rows = slot_rows;
    args.x_slots = kind == SHARED_X ? 1 : SLOTS;
    args.sorted = kind == SORTED;
    if (args.sorted)
        qsort((int32_t *)args.ids, SLOTS, sizeof *args.ids, ascending);
    return args;
}

static void check_layer(bq_format format, bq_dtype type)
{
    layer self = random_layer(BQ_INIT(bq_problem, .op = BQ_OP_GATHER, .format = format,
                                      .activation = type, .experts = EXPERTS, .n = 64, .k = 128));
    for (bq_op **op = bind_every_family(&self, 1); *op; op++) {
        bq_tally tally = { 0 };
        for (int i = 0; i < 2 * ROUTINGS; i++) {
            bq_args args = args_for(&self, i % ROUTINGS, i < ROUTINGS ? 1 : 4);
            check_outputs(&self, *op, run_call(&self, *op, &args, 0xff), answers_to(&self, &args),
                          args.tokens, &tally);
        }
        assert_true(tally.outputs >= LEAST_OUTPUTS);
        assert_true(bq_tally_error(&tally) <= bq_problem_error_bound(&self.problem));
    }
}

void test_cases(void **state)
{
    for (int type = 0; bq_dtype_name(type); type++) {
        check_layer(BQ_FORMAT_MXFP8, type);
        check_layer(BQ_FORMAT_MXFP4, type);
    }
}
