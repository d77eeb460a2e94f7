/* bq_reference_judge on the device. Blocks along x cover the rows, and along y the tokens. */
#include "target/numbers.cuh"

struct Tally { /* as bq_tally */
    double error_squares, answer_squares;
    u64 outputs, outliers, checksum;
};

struct Judging { /* as bq_judging */
    int dtype;
    const Activation::Bits *y;
    long long y_stride, tokens, n;
    double bound, floor;
    const double2 *answers;
    long long period;
    const int *ids;
    const float *weights;
    long long picks, expert_stride;
    u64 *row_checksums;
};

DEVICE double2 answer_to(const Judging &in, int token, int row)
{
    const double2 *first_experts = in.answers + token % (int)in.period * in.n + row;
    if (!in.ids)
        return *first_experts;
    double value = 0, squares = 0;
    for (long long pick = token * in.picks; pick < (token + 1) * in.picks; pick++) {
        if (in.ids[pick] < 0)
            continue;
        double2 one = first_experts[in.ids[pick] * in.expert_stride];
        double weight = in.weights ? in.weights[pick] : 1;
        value += weight * one.x;
        squares += weight * weight * one.y * one.y;
    }
    return { value, sqrt(squares) };
}

DEVICE u64 scramble(u64 value)
{
    value = (value ^ value >> 31) * 0x9E3779B97F4A7C15;
    return (value ^ value >> 29) * 0xBF58476D1CE4E5B9;
}

template <class Number> DEVICE void add_warp(Number *total, Number mine)
{
    for (int distance = 16; distance; distance /= 2)
        mine += __shfl_xor_sync(~0u, mine, distance);
    if (threadIdx.x % 32 == 0)
        atomicAdd(total, mine);
}

extern "C" __global__ void __launch_bounds__(256) compare(Judging in, Tally *total)
{
    Tally mine = {};
    int row = blockIdx.x * 256 + threadIdx.x;
    for (int token = blockIdx.y; token < in.tokens && row < in.n; token += gridDim.y) {
        u64 place = token * in.n + row;
        float output = Activation::decode(in.y[token * in.y_stride + row]);
        double2 answer = answer_to(in, token, row);
        double error = output - answer.x;
        mine.error_squares += error * error;
        mine.answer_squares += answer.x * answer.x;
        mine.outputs++;
        mine.outliers +=
            !(fabs(error) <= in.bound * (2 * fabs(answer.x) + 8 * answer.y) + in.floor);
        mine.checksum += scramble(scramble(place) + __float_as_uint(output));
    }
    for (int token = blockIdx.y; token < in.tokens && in.row_checksums; token += gridDim.y) {
        float output = row < in.n ? Activation::decode(in.y[token * in.y_stride + row]) : 0;
        add_warp(in.row_checksums + token, scramble(scramble(row + 1) + __float_as_uint(output)));
    }
    add_warp(&total->error_squares, mine.error_squares);
    add_warp(&total->answer_squares, mine.answer_squares);
    add_warp(&total->outputs, mine.outputs);
    add_warp(&total->outliers, mine.outliers);
    add_warp(&total->checksum, mine.checksum);
}
