/* Slicing, fusing, stacking and swizzling: no weight may change its value. */
#include "bq_rows.h"
#include "bq_tensor.h"
#include "tests/support/check.h"

/* Every block has a scale of its own, and so has every tensor. */
static bq_tensor varied(bq_format format, int64_t n, int64_t k, float gain)
{
    bq_tensor tensor = new_tensor(format, n, k);
    float *values = calloc((size_t)(n * k), sizeof *values);
    for (int64_t i = 0; i < n * k; i++)
        values[i] = ldexpf(gain * scattered(i), (int)(i / k / 128 + i % k / 32 + i / k % 3));
    assert_int_equal(bq_quantize(values, BQ_SCALE_RCEIL, &tensor), BQ_OK);
    free(values);
    return tensor;
}

/* `rows` by `columns` weights of `got` from its row `at` are those of `want` from a corner. */
static void expect_window(const bq_tensor *got, int64_t at, const bq_tensor *want,
                          const int64_t corner[2], int64_t rows)
{
    float a[512], b[512];
    for (int64_t row = 0; row < rows; row++) {
        assert_int_equal(bq_dequantize(got, at + row, 1, a), BQ_OK);
        assert_int_equal(bq_dequantize(want, corner[0] + row, 1, b), BQ_OK);
        assert_memory_equal(a, b + corner[1], (size_t)got->k * sizeof(float));
    }
}

static const int64_t origin[2] = { 0, 0 };

static void test_shards_hold_the_weights_of_the_whole(void **state)
{
    for (int format = 0; bq_format_name(format); format++) {
        bq_tensor whole = varied(format, 384, 384, 1), shard;
        for (int dimension = BQ_DIMENSION_N; dimension <= BQ_DIMENSION_K; dimension++) {
            int64_t most = columns_from(format, 64) == 64 ? 6 : 3;
            for (int64_t shards = 3; shards <= most; shards += 3) {
                for (int64_t i = 0; i < shards; i++) {
                    int64_t corner[2] = { 0, 0 };
                    corner[dimension] = 384 / shards * i;
                    assert_int_equal(bq_tensor_shard(&whole, dimension, i, shards, &shard), BQ_OK);
                    assert_int_equal(shard.n * shard.k * shards, 384 * 384);
                    expect_window(&shard, 0, &whole, corner, shard.n);
                    bq_tensor_free(&shard);
                }
            }
        }
        bq_tensor_free(&whole);
    }
}

static void test_a_shard_that_cuts_a_block_is_refused(void **state)
{
    bq_tensor whole = varied(BQ_FORMAT_FP8_BLOCK, 2, 384, 1), shard;
    expect_refusal(bq_tensor_shard(&whole, BQ_DIMENSION_K, 0, 2, &shard), "splits: 1, 3, 6, 12,");
    expect_refusal(bq_tensor_slice(&whole, BQ_DIMENSION_K, 192, 192, &shard), "blocks of 128");
    expect_refusal(bq_tensor_slice(&whole, BQ_DIMENSION_N, 1, 2, &shard), "not among");
    bq_tensor_free(&whole);
}

static void test_parts_keep_their_own_scales(void **state)
{
    for (int format = 0; bq_format_name(format); format++) {
        int64_t k = columns_from(format, 64);
        bq_tensor gate = varied(format, 128, k, 1), up = varied(format, 5, k, 2);
        bq_bundle *bundle = NULL;
        assert_int_equal(bq_tensors_fuse((const bq_tensor *[]){ &gate, &up }, 2, &bundle), BQ_OK);
        expect_window(bq_bundle_part(bundle, 0), 0, &gate, origin, gate.n);
        expect_window(bq_bundle_part(bundle, 1), 0, &up, origin, up.n);
        const bq_tensor *whole = NULL;
        bq_status status = bq_bundle_whole(bundle, &whole);
        assert_int_equal(status,
                         bq_format_row_of(format)->tensor_scale ? BQ_ERR_UNSUPPORTED : BQ_OK);
        if (status == BQ_OK) {
            expect_window(whole, 0, &gate, origin, gate.n);
            expect_window(whole, gate.n, &up, origin, up.n);
        }
        bq_bundle_destroy(bundle);
        bq_tensor_free(&gate);
        bq_tensor_free(&up);
    }
}

static void test_ragged_experts_stack_but_do_not_fuse(void **state)
{
    bq_tensor a = varied(BQ_FORMAT_FP8_BLOCK, 130, 64, 1), b = varied(a.format, 130, 64, 3);
    bq_tensor other = varied(a.format, 128, 64, 1);
    const bq_tensor *parts[] = { &a, &b, &other };
    bq_bundle *bundle = NULL;
    expect_refusal(bq_tensors_fuse(parts, 2, &bundle), "130 rows");
    expect_refusal(bq_tensors_stack(parts, 3, &bundle), "part 2");
    assert_int_equal(bq_tensors_stack(parts, 2, &bundle), BQ_OK);
    const bq_tensor *first = bq_bundle_part(bundle, 0);
    assert_memory_equal((char *)first->codes + 130 * 64, b.codes, 130 * 64);
    assert_memory_equal((float *)first->scales + 2, b.scales, 2 * sizeof(float));
    assert_null(bq_bundle_part(bundle, 2));
    bq_bundle_destroy(bundle);
    bq_tensor_free(&a);
    bq_tensor_free(&b);
    bq_tensor_free(&other);
}

static void test_scales_move_with_their_rows(void **state)
{
    bq_tensor tensor = varied(BQ_FORMAT_FP8_BLOCK, 256, 32, 1), swapped;
    int64_t rows[256];
    for (int i = 0; i < 256; i++)
        rows[i] = (i + 128) % 256;
    assert_int_equal(bq_tensor_take_rows(&tensor, rows, 256, &swapped), BQ_OK);
    expect_window(&swapped, 128, &tensor, origin, 128);
    expect_window(&tensor, 128, &swapped, origin, 128);
    bq_tensor_free(&swapped);
    expect_refusal(bq_tensor_take_rows(&tensor, rows + 64, 128, &swapped), "different scales");
    bq_tensor_free(&tensor);
}

static void test_swizzling_places_scales_and_zeroes_the_padding(void **state)
{
    static const int places[][3] = {
        { 1, 0, 16 }, { 32, 0, 4 }, { 127, 3, 511 }, { 0, 4, 512 }, { 128, 0, 1024 }
    };
    bq_tensor tensor = new_tensor(BQ_FORMAT_NVFP4, 129, 7 * 16);
    bq_tensor back = new_tensor(BQ_FORMAT_NVFP4, 129, 7 * 16);
    uint8_t swizzled[2048], want[2048] = { 0 };
    assert_int_equal(bq_swizzled_bytes(tensor.format, tensor.n, tensor.k), sizeof swizzled);
    for (size_t i = 0; i < BQ_COUNT(places); i++)
        want[places[i][2]] = ((uint8_t *)tensor.scales)[places[i][0] * 7 + places[i][1]] = 1 + i;
    memset(swizzled, 0x7f, sizeof swizzled);
    assert_int_equal(bq_scales_swizzle(&tensor, swizzled), BQ_OK);
    assert_memory_equal(swizzled, want, sizeof want);
    assert_int_equal(bq_scales_unswizzle(swizzled, &back), BQ_OK);
    assert_memory_equal(back.scales, tensor.scales, 129 * 7);
    tensor.format = BQ_FORMAT_FP8_BLOCK;
    expect_refusal(bq_scales_swizzle(&tensor, swizzled), "float scales");
    bq_tensor_free(&tensor);
    bq_tensor_free(&back);
}

/* At a scale of 1: every float of 8 significant bits and its neighbours, so every tie. */
static void test_quantizing_rounds_as_the_codecs_do(void **state)
{
    bq_tensor wide = new_tensor(BQ_FORMAT_MXFP8, 1, 32),
              narrow = new_tensor(BQ_FORMAT_MXFP4, 1, 32);
    for (uint16_t bits = 0; bq_bf16_decode(bits) < 448; bits++) {
        float x = bq_bf16_decode(bits);
        float values[32] = { x, -x, nextafterf(x, 0), nextafterf(x, 448), 448 };
        assert_int_equal(bq_quantize(values, BQ_SCALE_RCEIL, &wide), BQ_OK);
        values[4] = 6;
        assert_int_equal(bq_quantize(values, BQ_SCALE_RCEIL, &narrow), BQ_OK);
        for (int i = 0; i < 4; i++) {
            assert_int_equal(((uint8_t *)wide.codes)[i], bq_e4m3_encode(values[i]));
            if (x < 6)
                assert_int_equal(((uint8_t *)narrow.codes)[i / 2] >> i % 2 * 4 & 15,
                                 bq_e2m1_encode(values[i]));
        }
    }
    bq_tensor_free(&wide);
    bq_tensor_free(&narrow);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_shards_hold_the_weights_of_the_whole),
        cmocka_unit_test(test_a_shard_that_cuts_a_block_is_refused),
        cmocka_unit_test(test_parts_keep_their_own_scales),
        cmocka_unit_test(test_ragged_experts_stack_but_do_not_fuse),
        cmocka_unit_test(test_scales_move_with_their_rows),
        cmocka_unit_test(test_swizzling_places_scales_and_zeroes_the_padding),
        cmocka_unit_test(test_quantizing_rounds_as_the_codecs_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
