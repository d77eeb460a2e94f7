/* Stands for the reader's own program. It binds a problem that no table covers. */
#include <bq.h>
#include <bq_format.h>

int main(void)
{
    static const float zeros[64 * 64];
    bq_problem problem = BQ_INIT(bq_problem, .format = BQ_FORMAT_MXFP4, .n = 64, .k = 64);
    bq_tensor weights;
    bq_context *context;
    bq_op *op;
    return bq_tensor_allocate(problem.format, problem.n, problem.k, &weights) ||
           bq_quantize(zeros, BQ_SCALE_RCEIL, &weights) || bq_context_create("auto", &context) ||
           bq_op_create(context, &problem, &weights, &op);
}
