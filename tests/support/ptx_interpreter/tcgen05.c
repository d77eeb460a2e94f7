/*
 * Blackwell's tensor core: tcgen05.mma, cp and commit. One thread's are done in order.
 *
 * With cta_group::2, the even block of a pair issues for both. Each block has its own rows of A and
 * of the sums, and half of B's rows, all at the same addresses.
 */
#include "beliefs.h"
#include "products.h"

typedef enum mma_kind { KIND_F16, KIND_F8, KIND_MXF8, KIND_MXF4, KIND_NVF4 } mma_kind;

static const struct {
    const char *name;
    u32 scale_count;
    ptx_kind formats[8]; /* by the field of the instruction descriptor; BITS for none */
} kinds[] = {
    [KIND_F16] = { "f16", 0, { F16, BF16 } },        [KIND_F8] = { "f8f6f4", 0, { E4M3, E5M2 } },
    [KIND_MXF8] = { "mxf8f6f4", 1, { E4M3, E5M2 } }, [KIND_MXF4] = { "mxf4", 2, { BITS, E2M1 } },
    [KIND_NVF4] = { "mxf4nvf4", 4, { BITS, E2M1 } },
};

/* A product's work keeps its operands in order. */
enum { SUMS, A, B, FORM, A_SCALES, B_SCALES, ADDS };

/* What an instruction descriptor says. Arrays are for A and B. */
typedef struct product_form {
    u32 blocks, m, n; /* m is one block's */
    ptx_kind formats[2], scale_kind;
    u32 scale_byte; /* the first of a word that this step uses */
    bool mn_major[2];
} product_form;

static u32 field(u64 bits, u32 first, u32 count)
{
    return bits >> first & ((1U << count) - 1);
}

static u32 blocks_of(const ptx_instruction *in)
{
    return in->flags & PAIRED ? 2 : 1;
}

static product_form read_form(const ptx_instruction *in, u32 bits)
{
    const ptx_kind *formats = kinds[in->variant].formats;
    bool majors_swapped = ptx_planted == MAJOR_BITS_SWAPPED;
    return (product_form){
        .blocks = blocks_of(in),
        .m = field(bits, 24, 5) * 16 / blocks_of(in),
        .n = field(bits, 17, 6) * 8,
        .formats = { formats[field(bits, 7, 3)], formats[field(bits, 10, 3)] },
        .scale_kind = field(bits, 23, 1) ? UE8M0 : UE4M3,
        .scale_byte = ptx_planted == SCALE_BYTE_IGNORED ? 0 : field(bits, 29, 2),
        .mn_major = { field(bits, 15 + majors_swapped, 1), field(bits, 16 - majors_swapped, 1) },
    };
}

static ptx_tile read_descriptor(u64 bits, ptx_kind format, bool mn_major)
{
    static const u32 lines[] = { 16, 128, 64, 32 };
    ptx_require(field(bits, 46, 3) == 1,
                "a shared-memory descriptor has bit 46 set, and 47 and 48 clear");
    u32 code = field(bits, 62, 2); /* with no swizzle, the base offset means nothing */
    ptx_require(!field(bits, 52, 10) && !(code && field(bits, 49, 3)),
                "a descriptor has no base offset or other mode, which is not modelled");
    code = ptx_planted == SWIZZLE_CODES_SWAPPED && code == 2 ? 3 : code;
    bool swapped = ptx_planted == (mn_major ? MN_OFFSETS_SWAPPED : OFFSETS_SWAPPED);
    return (ptx_tile){
        .start = field(bits, 0, 14) * 16,
        .leading = field(bits, swapped ? 32 : 16, 14) * 16,
        .stride = field(bits, swapped ? 16 : 32, 14) * 16,
        .line = lines[code],
        .element = format == F16 || format == BF16 ? 2 : 1,
        .mn_major = mn_major,
    };
}

static bool a_is_in_tensor_memory(const ptx_instruction *in)
{
    return in->operands[A].shape == ADDRESS;
}

static void check_witnesses(const ptx_work *work, const product_form *form)
{
    static const char *const names[] = {
        [BITS] = "unknown", [F16] = "f16",   [BF16] = "bf16",   [E4M3] = "e4m3",
        [E5M2] = "e5m2",    [E2M1] = "e2m1", [UE8M0] = "ue8m0", [UE4M3] = "ue4m3"
    };
    const ptx_instruction *in = work->in;
    const char *kind = kinds[in->variant].name;
    bool held = a_is_in_tensor_memory(in);
    ptx_check_form("kind::%s, cta_group::%u: M of %u, A in %s memory", kind, form->blocks,
                   form->m * form->blocks, held ? "tensor" : "shared");
    ptx_check_form("kind::%s: %s times %s%s%s", kind, names[form->formats[0]],
                   names[form->formats[1]], kinds[in->variant].scale_count ? ", scaled by " : "",
                   kinds[in->variant].scale_count ? names[form->scale_kind] : "");
    for (u32 side = held; side < 2; side++) {
        ptx_tile tile =
            read_descriptor(work->values[A + side], form->formats[side], form->mn_major[side]);
        if (tile.mn_major)
            ptx_check_form("%c: MN-major, %u-bit, in lines of %u bytes", "AB"[side],
                           8 * tile.element, tile.line);
        else
            ptx_check_form("%c: K-major, in lines of %u bytes", "AB"[side], tile.line);
    }
}

static void check_form(const ptx_work *work, const product_form *form)
{
    const ptx_instruction *in = work->in;
    u32 bits = work->values[FORM], scales = kinds[in->variant].scale_count;
    if (bits & (scales ? 0x8000604F : 0xE080604F) || (!scales && field(bits, 4, 2) != 1))
        ptx_fail("the instruction descriptor %#x asks for more than dense products into FP32",
                 bits);
    ptx_require(form->m == 128 || (form->m == 64 && form->blocks == 1 && !scales),
                "M is 128 in each block, or a lone 64 with no scales");
    ptx_require(form->n && form->n <= 256 && form->n % (8 * form->blocks) == 0,
                "N is at most 256, in steps of 8 for each block");
    ptx_require(!form->mn_major[1] || in->variant == KIND_F16 || form->n % (16 * form->blocks) == 0,
                "an MN-major B of bytes has N in steps of 16 for each block");
    ptx_require(!form->mn_major[0] || !a_is_in_tensor_memory(in),
                "an A in tensor memory is K-major");
    ptx_require(form->formats[0] != E2M1 || !(form->mn_major[0] || form->mn_major[1]),
                "FP4 is K-major");
    ptx_require(!scales || field(bits, 4, 2) == field(bits, 29, 2),
                "A and B choose the same byte of their scales, which alone has a witness");
    ptx_require(!scales || form->scale_byte % scales == 0,
                "a step's scales are aligned in their word");
    /* Looking forms up is slow, and a loop repeats itself. */
    u64 choices = (bits & 0x1F81FF80) | work->values[A] >> 61 << 32 | work->values[B] >> 61 << 35 |
                  (u64)in->variant << 38 | (u64)a_is_in_tensor_memory(in) << 41 |
                  (u64)form->blocks << 42;
    if (choices != ptx_gpu.checked_product)
        check_witnesses(work, form);
    ptx_gpu.checked_product = choices;
}

/* With M of 64, each quarter of tensor memory has 16 rows. */
static u32 lane_of(const product_form *form, u32 row)
{
    return form->m == 64 && ptx_planted != M64_IN_FIRST_LANES ? row / 16 * 32 + row % 16 : row;
}

static u32 *cells_at(const ptx_block *block, u32 address, u32 columns, u32 rows)
{
    u32 lane = address >> 16;
    ptx_require(lane == 0 || (lane == 16 && rows == 64),
                "a product's address is in the first lane");
    return ptx_cells(block, address & 0xFFFF, columns) + lane * TENSOR_COLUMNS;
}

/* Row r is in lane r % 32 and column r / 32. Each quarter reads its own copy. */
static void read_scales(const ptx_block *block, u32 address, u32 byte, u32 quarter, u32 first_row,
                        ptx_factor *factor)
{
    const u32 *cells = cells_at(block, address, (first_row + factor->rows + 31) / 32, 128) +
                       quarter * 32 * TENSOR_COLUMNS;
    for (u32 i = 0; i < factor->rows; i++) {
        u32 row = first_row + i;
        u32 at = ptx_planted == SCALE_ROWS_IN_FOURS ? row % 128 / 4 * TENSOR_COLUMNS + row % 4
                                                    : row % 32 * TENSOR_COLUMNS + row / 32;
        memcpy(factor->scales[i], &(u32){ cells[at] >> 8 * byte }, MOST_SCALES);
    }
}

static void read_a(const ptx_work *work, const product_form *form, const ptx_block *block,
                   u32 first_row, ptx_factor *a)
{
    if (!a_is_in_tensor_memory(work->in)) {
        ptx_tile tile = read_descriptor(work->values[A], a->kind, form->mn_major[0]);
        ptx_read_tile(block, &tile, first_row, a->rows, STEP_BYTES, a->codes);
        return;
    }
    const u32 *cells = cells_at(block, work->values[A], STEP_BYTES / 4, form->m);
    for (u32 i = 0; i < a->rows; i++)
        memcpy(a->codes[i], cells + lane_of(form, first_row + i) * TENSOR_COLUMNS, STEP_BYTES);
    u32 *words = (u32 *)a->codes;
    for (u32 i = 0; ptx_planted == HIGH_HALF_FIRST && i < a->rows * STEP_BYTES / 4; i++)
        words[i] = words[i] << 16 | words[i] >> 16;
}

static bool quarters_agree(const ptx_block *block, u32 address, u32 rows)
{
    const u32 *cells = cells_at(block, address, (rows + 31) / 32, 128);
    u32 differences = 0;
    for (u32 lane = 32; lane < TENSOR_LANES; lane++)
        for (u32 column = 0; column < (rows + 31) / 32; column++)
            differences |=
                cells[lane * TENSOR_COLUMNS + column] ^ cells[lane % 32 * TENSOR_COLUMNS + column];
    return !differences;
}

/* It goes a quarter at a time only where the quarters differ, since that decodes B four times. */
static void multiply_in(const ptx_work *work, const product_form *form, const ptx_block *block,
                        ptx_product *product)
{
    const u64 *values = work->values;
    bool at_once = form->m == 128 &&
                   (!product->scale_count || (quarters_agree(block, values[A_SCALES], 128) &&
                                              quarters_agree(block, values[B_SCALES], form->n)));
    float *sums = (float *)cells_at(block, values[SUMS], form->n, form->m);
    product->a.rows = at_once ? form->m : form->m / 4;
    for (u32 row = 0; row < form->m; row += product->a.rows) {
        read_a(work, form, block, row, &product->a);
        if (product->scale_count) {
            read_scales(block, values[A_SCALES], form->scale_byte, row / 32, row, &product->a);
            read_scales(block, values[B_SCALES], form->scale_byte, row / 32, 0, &product->b);
        }
        ptx_multiply(product, sums + lane_of(form, row) * TENSOR_COLUMNS, TENSOR_COLUMNS);
    }
}

static void finish_product(const ptx_work *work)
{
    static ptx_product product;
    product_form form = read_form(work->in, work->values[FORM]);
    ptx_block *blocks = work->warp->block;
    product.a.kind = form.formats[0], product.b.kind = form.formats[1];
    product.b.rows = form.n;
    product.scale_count = kinds[work->in->variant].scale_count;
    product.scale_kind = form.scale_kind;
    product.adds = work->values[ADDS];
    ptx_tile tile = read_descriptor(work->values[B], product.b.kind, form.mn_major[1]);
    u32 share = form.n / form.blocks;
    for (u32 i = 0; i < form.blocks; i++)
        ptx_read_tile(&blocks[ptx_planted == B_FROM_EVEN_BLOCK ? 0 : i], &tile, 0, share,
                      STEP_BYTES, product.b.codes + i * share);
    for (u32 i = 0; i < form.blocks; i++) {
        multiply_in(work, &form, &blocks[i], &product);
        blocks[i].products--;
    }
}

/* The blocks that an instruction works on, which start with its own. */
static ptx_block *issuing_block(const ptx_warp *warp, const ptx_instruction *in)
{
    ptx_require(warp->block->rank % blocks_of(in) == 0, "the even block of a pair issues its work");
    ptx_require(!(warp->mask & (warp->mask - 1)), "one thread issues the tensor core's work");
    return warp->block;
}

static void start_product(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_block *blocks = issuing_block(warp, in);
    u32 lane = first_lane(warp);
    ptx_work work = { .finish = finish_product, .warp = warp, .in = in };
    u64 *values = work.values;
    for (u32 i = 0; i + 1 < in->count; i++)
        values[i] = value_in(warp, &in->operands[i], lane);
    values[ADDS] = true_lanes(warp, &in->operands[in->count - 1]) >> lane & 1;
    product_form form = read_form(in, values[FORM]);
    check_form(&work, &form);
    for (ptx_block *block = blocks; block < blocks + form.blocks; block++) {
        block->products++;
        if (form.m == 64) /* another tile may have the other lanes of its columns */
            continue;
        ptx_require_settled(block, values[SUMS] & 0xFFFF, form.n, true);
        if (a_is_in_tensor_memory(in))
            ptx_require_settled(block, values[A] & 0xFFFF, STEP_BYTES / 4, false);
        if (kinds[in->variant].scale_count) {
            ptx_require_settled(block, values[A_SCALES] & 0xFFFF, 4, false);
            ptx_require_settled(block, values[B_SCALES] & 0xFFFF, (form.n + 31) / 32, false);
        }
    }
    ptx_start_in(&warp->queues[TENSOR_CORE][lane], work);
}

/* 32 rows of 16 bytes go to every quarter. Each block of a pair copies from its own memory. */
static void finish_copy(const ptx_work *work)
{
    ptx_tile tile = read_descriptor(work->values[1], E4M3, false);
    u8 rows[32][STEP_BYTES];
    for (u32 i = 0; i < blocks_of(work->in); i++) {
        ptx_block *block = work->warp->block + i;
        u32 *cells = cells_at(block, work->values[0], 4, 128);
        u32 lanes = ptx_planted == COPY_TO_ONE_QUARTER      ? 32
                    : i && ptx_planted == COPY_TO_ONE_BLOCK ? 0
                                                            : TENSOR_LANES;
        ptx_read_tile(block, &tile, 0, 32, 16, rows);
        for (u32 lane = 0; lane < lanes; lane++)
            memcpy(cells + lane * TENSOR_COLUMNS, rows[lane % 32], 16);
        block->products--;
    }
}

static void start_copy(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_block *blocks = issuing_block(warp, in);
    u32 lane = first_lane(warp);
    ptx_work work = { finish_copy,
                      warp,
                      in,
                      { value_in(warp, &in->operands[0], lane),
                        value_in(warp, &in->operands[1], lane) } };
    ptx_require(read_descriptor(work.values[1], E4M3, false).line == 16,
                "scales are copied with no swizzle, which alone has a witness");
    for (u32 i = 0; i < blocks_of(in); i++) {
        ptx_require_settled(&blocks[i], work.values[0] & 0xFFFF, 4, true);
        blocks[i].products++;
    }
    ptx_start_in(&warp->queues[TENSOR_CORE][lane], work);
}

static void finish_commit(const ptx_work *work)
{
    EACH_BIT (rank, work->values[1])
        ptx_signal(work->warp->block, in_rank(work->values[0], rank), 1, 0);
}

static void commit(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_require(in->count == 1 + !!(in->flags & MULTICAST),
                "a multicast commit, and no other, has a mask");
    bool many = in->flags & MULTICAST && ptx_planted != COMMIT_TO_ONE_BLOCK;
    EACH_BIT (lane, warp->mask) {
        u32 barrier = ptx_shared_address(warp, in, 0, lane);
        u32 ranks = many ? narrow(warp, &in->operands[1])[lane] & 0xFFFF
                         : 1U << (barrier >> RANK_SHIFT & 31);
        ptx_start_signal_in(&warp->queues[TENSOR_CORE][lane],
                            (ptx_work){ finish_commit, warp, in, { barrier, ranks } });
    }
    ptx_after_signal(warp);
}

#define GROUP "cta_group::1|cta_group::2"
#define MMA(words, scales, kind)                                                                   \
    { "tcgen05.mma." GROUP ".kind::" words, "", "aass" scales "s", start_product, kind },          \
    {                                                                                              \
        "tcgen05.mma." GROUP ".kind::" words, "", "asss" scales "s", start_product, kind           \
    }

const ptx_form ptx_tcgen05_forms[] = {
    MMA("f16", "", KIND_F16),
    MMA("f8f6f4", "", KIND_F8),
    MMA("mxf8f6f4.block_scale.block32", "aa", KIND_MXF8),
    MMA("mxf4.block_scale.block32", "aa", KIND_MXF4),
    MMA("mxf4nvf4.block_scale.block16", "aa", KIND_NVF4),
    { "tcgen05.cp." GROUP ".32x128b.warpx4", "", "as", start_copy },
    { "tcgen05.cp." GROUP ".warpx4.32x128b", "", "as", start_copy },
    { "tcgen05.commit." GROUP ".mbarrier::arrive::one.b64", "shared::cluster|multicast::cluster",
      "a/s", commit },
    { 0 },
};
