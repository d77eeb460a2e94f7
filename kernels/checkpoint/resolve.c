/*
 * A quantized module's format, from the dtypes and shapes of its arrays. Each format says what grid
 * of scales it would have, and the one that fits is taken; a block's size is never found by
 * dividing shapes. The config breaks ties, and words, which hide the element size, need it.
 */
#include "bq_format.h"
#include "checkpoint.h"

enum { SHAPE_BYTES = 32 + 22 * BQ_MAX_RANK };

static const char *describe(const bq_array *array, char text[SHAPE_BYTES])
{
    int used = sprintf(text, "%s [", array->dtype);
    for (int i = 0; i < array->rank; i++)
        used += sprintf(text + used, "%s%" PRId64, i ? ", " : "", array->shape[i]);
    sprintf(text + used, "]");
    return text;
}

bool bq_has_grid(const bq_array *array, int64_t matrices, int64_t rows, int64_t columns)
{
    const int64_t wanted[] = { matrices, rows, columns };
    int next = 0;
    for (size_t i = 0; i < BQ_COUNT(wanted); i++) {
        while (next < array->rank && array->shape[next] == 1)
            next++;
        if (wanted[i] != 1 && (next == array->rank || array->shape[next++] != wanted[i]))
            return false;
    }
    return bq_array_elements(array) == matrices * rows * columns;
}

bool bq_is_one_for_each_matrix(const bq_module *module, const bq_array *array)
{
    return bq_array_elements(array) == 1 || bq_has_grid(array, module->matrices, 1, 1);
}

static bool holds(const bq_array *scales, bq_scale_type type)
{
    if (bq_array_is(scales, "U8"))
        return true;
    if (type == BQ_SCALE_E4M3)
        return bq_array_is(scales, "F8_E4M3");
    return bq_array_is(scales, "F8_E8M0") ||
           (type == BQ_SCALE_F32 && bq_array_is_float(scales, NULL));
}

static bq_scale_grid grid_of(bq_format format, bool swizzled)
{
    const bq_format_info *info = bq_format_describe(format);
    return (bq_scale_grid){ info->block_rows, info->block_columns, .swizzled = swizzled };
}

static bool fits_grid(const bq_module *module, int code_bits, bq_format format, bq_scale_grid grid)
{
    const bq_format_info *info = bq_format_describe(format);
    if (format > BQ_FORMAT_NVFP4 || info->code_bits != code_bits || module->k % info->k_multiple ||
        module->biases ||
        !holds(module->scales, grid.exponents ? BQ_SCALE_F32 : info->scale_type) ||
        (module->tensor_scale && format != BQ_FORMAT_NVFP4))
        return false;
    int64_t rows = bq_blocks(module->n, grid.block_rows);
    int64_t columns = bq_blocks(module->k, grid.block_columns);
    if (grid.swizzled)
        return info->scale_type != BQ_SCALE_F32 &&
               bq_array_elements(module->scales) ==
                   bq_blocks(rows, 128) * bq_blocks(columns, 4) * 512;
    if (format == BQ_FORMAT_FP8_TENSOR)
        return bq_is_one_for_each_matrix(module, module->scales);
    return module->k_first ? bq_has_grid(module->scales, module->matrices, columns, rows)
                           : bq_has_grid(module->scales, module->matrices, rows, columns);
}

static bool fits(const bq_module *module, int code_bits, bq_format format)
{
    return fits_grid(module, code_bits, format, grid_of(format, false));
}

static bool take(bq_stored_module *stored, int code_bits, bq_format format, bq_scale_grid grid)
{
    if (!fits_grid(&stored->module, code_bits, format, grid))
        return false;
    stored->scheme.storage = BQ_STORAGE_FORMAT;
    stored->scheme.format = format;
    stored->grid = grid;
    return true;
}

/* The declared blocks, or else the declared format, or else any. */
static bool choose_format(bq_stored_module *stored, int code_bits, const bq_scheme *expected)
{
    bq_scale_grid declared = stored->grid;
    bq_format repeated = declared.exponents ? BQ_FORMAT_MXFP8 : BQ_FORMAT_FP8_BLOCK;
    if (declared.block_rows && expected->format == repeated &&
        take(stored, code_bits, repeated, declared))
        return true;
    if (expected->storage == BQ_STORAGE_FORMAT &&
        take(stored, code_bits, expected->format, grid_of(expected->format, declared.swizzled)))
        return true;
    for (int format = 0; format <= BQ_FORMAT_NVFP4; format++)
        if (take(stored, code_bits, format, grid_of(format, declared.swizzled)))
            return true;
    return false;
}

/* Pairs of 4-bit codes then run down k, as the blocks do. */
static bool choose_k_first(bq_stored_module *stored, int code_bits, const bq_scheme *expected)
{
    bq_stored_module turned = *stored;
    const bq_array *codes = turned.module.codes;
    if (codes->rank != 3 || !turned.module.stacked || codes->element_bits != 8)
        return false;
    turned.module.k_first = true;
    turned.module.n = codes->shape[2];
    turned.module.k = codes->shape[1] * 8 / code_bits;
    if (turned.module.k > BQ_MAX_EXTENT || !choose_format(&turned, code_bits, expected))
        return false;
    *stored = turned;
    return true;
}

bool bq_turn_k_first(bq_stored_module *stored)
{
    bq_scheme found = stored->scheme;
    if (found.format != BQ_FORMAT_FP8_BLOCK)
        stored->grid = (bq_scale_grid){ 0 };
    return found.format <= BQ_FORMAT_NVFP4 &&
           choose_k_first(stored, bq_format_describe(found.format)->code_bits, &found);
}

/* Whether each chunk has fp8_block's grid for itself, and that is not the whole's. */
static bool has_chunks(const bq_stored_module *stored, int code_bits)
{
    bq_module chunk = stored->module;
    if (stored->chunks < 2 || chunk.stacked || chunk.n % stored->chunks)
        return false;
    chunk.matrices = 1;
    int64_t rows = chunk.n / stored->chunks;
    chunk.n = stored->chunks * bq_blocks(rows, 128) * 128;
    return rows % 128 && fits(&chunk, code_bits, BQ_FORMAT_FP8_BLOCK);
}

static bq_status take_chunks(bq_stored_module *stored)
{
    if (fits(&stored->module, 8, BQ_FORMAT_FP8_BLOCK))
        return bq_blame(BQ_REFUSE("it fits both the whole matrix and %" PRId64
                                  " chunks of it, whose blocks differ",
                                  stored->chunks),
                        stored->module.scales);
    stored->scheme = bq_scheme_of(BQ_FORMAT_FP8_BLOCK);
    stored->grid = grid_of(BQ_FORMAT_FP8_BLOCK, false);
    return BQ_OK;
}

/* [1, n] has a scale for each row, unless it is as much [1, k] and no setting says which. */
static bool may_scale_columns(const bq_module *module, const bq_scheme *expected)
{
    const bq_array *scales = module->scales;
    return module->scheme->format == BQ_FORMAT_FP8_CHANNEL && !module->stacked &&
           expected->format != BQ_FORMAT_FP8_CHANNEL && module->n == module->k && module->n > 1 &&
           scales->rank == 2 && scales->shape[0] == 1;
}

/* gpt-oss gives each block of a row a dimension of its own. */
static bq_status read_shape(bq_module *module, int code_bits)
{
    const bq_array *codes = module->codes;
    bool blocked = bq_ends_with(codes->name, "blocks");
    int rank = codes->rank - blocked;
    char text[SHAPE_BYTES];
    if (rank < 2 || rank > 3 || codes->bytes == 0)
        return BQ_REFUSE("it is %s; expected a matrix, or a stack of them", describe(codes, text));
    module->stacked = rank == 3;
    module->matrices = module->stacked ? codes->shape[0] : 1;
    module->n = codes->shape[rank - 2];
    int64_t row_bits = (int64_t)codes->bytes * 8 / module->matrices / module->n;
    module->k = row_bits / code_bits;
    if (row_bits % code_bits || module->k > BQ_MAX_EXTENT || module->n > BQ_MAX_EXTENT)
        return BQ_REFUSE("it is %s; expected up to %" PRId64 " rows of as many whole %d-bit codes",
                         describe(codes, text), BQ_MAX_EXTENT, code_bits);
    return BQ_OK;
}

static bq_status refuse_scales(const bq_module *module, const bq_scheme *expected)
{
    char text[SHAPE_BYTES];
    const char *names[] = { "any format", bq_format_name((int)expected->format) };
    return bq_blame(BQ_REFUSE("%s does not fit %s, for weights of %" PRId64 " by %" PRId64 "%s",
                              describe(module->scales, text), names[expected->storage], module->n,
                              module->k, module->biases ? " with biases" : ""),
                    module->scales);
}

static bq_status check_affine(const bq_module *module, const bq_scheme *scheme)
{
    int64_t group = bq_format_describe(scheme->format)->block_columns, groups = module->k / group;
    if (module->k % group || !bq_array_is_float(module->scales, NULL) ||
        !bq_has_grid(module->scales, module->matrices, module->n, groups))
        return refuse_scales(module, scheme);
    if (!module->biases)
        return bq_blame(BQ_REFUSE("it is affine, but its biases are missing"), module->codes);
    if (!bq_array_is_float(module->biases, NULL) ||
        !bq_has_grid(module->biases, module->matrices, module->n, groups))
        return bq_blame(BQ_REFUSE("expected a float for each of the scales"), module->biases);
    return BQ_OK;
}

static bq_status check_tensor_scale(const bq_module *module)
{
    const bq_array *scale = module->tensor_scale;
    if (!scale)
        return bq_blame(BQ_REFUSE("it is nvfp4, but its tensor scale (weight_scale_2 or "
                                  "weight_global_scale) is missing"),
                        module->codes);
    if (!bq_array_is_float(scale, NULL) || !bq_is_one_for_each_matrix(module, scale))
        return bq_blame(BQ_REFUSE("expected one float for each matrix"), scale);
    return BQ_OK;
}

static bq_status resolve_mlx(bq_stored_module *stored, const bq_scheme *expected)
{
    bq_module *module = &stored->module;
    if (expected->storage == BQ_STORAGE_PLAIN || !bq_ends_with(module->scales->name, ".scales"))
        return bq_blame(BQ_REFUSE("it holds U32 codes, but config.json gives no MLX mode for it"),
                        module->codes);
    int bits = bq_format_describe(expected->format)->code_bits;
    BQ_TRY(bq_blame(read_shape(module, bits), module->codes));
    stored->scheme = *expected;
    if (module->tensor_scale && expected->format != BQ_FORMAT_NVFP4)
        return bq_blame(BQ_REFUSE("only nvfp4 has a tensor scale"), module->tensor_scale);
    if (bq_format_is_affine(expected->format))
        return check_affine(module, expected);
    if (!fits(module, bits, expected->format))
        return refuse_scales(module, expected);
    return module->tensor_scale ? check_tensor_scale(module) : BQ_OK;
}

bq_status bq_resolve_module(bq_stored_module *stored, const bq_scheme *expected)
{
    bq_module *module = &stored->module;
    const bq_array *codes = module->codes;
    bool mlx = bq_array_is(codes, "U32");
    if (mlx || bq_array_is(codes, "I32") || bq_ends_with(codes->name, ".qweight")) {
        stored->grid = (bq_scale_grid){ 0 };
        stored->chunks = 0;
        return mlx ? resolve_mlx(stored, expected) : bq_resolve_integers(stored, expected);
    }
    bool narrow = bq_array_is(codes, "U8") || bq_array_is(codes, "F4") ||
                  (bq_array_is(codes, "I8") && module->scales->element_bits == 8);
    if (!narrow && !bq_array_is(codes, "F8_E4M3"))
        return bq_blame(
            BQ_REFUSE("%s weights are not supported; expected E4M3 or E2M1", codes->dtype), codes);
    int bits = narrow ? 4 : 8;
    BQ_TRY(bq_blame(read_shape(module, bits), codes));

    if (has_chunks(stored, bits))
        BQ_TRY(take_chunks(stored));
    else if (choose_format(stored, bits, expected) || choose_k_first(stored, bits, expected))
        stored->chunks = 0;
    else
        return refuse_scales(module, expected);
    if (may_scale_columns(module, expected))
        return bq_blame(BQ_REFUSE("it may scale the columns, which is not supported"),
                        module->scales);
    if (bq_format_describe(expected->format)->code_bits == bits &&
        !bq_format_is_integer(expected->format))
        bq_declare_activations(&stored->scheme, expected->activations);
    if (stored->scheme.format == expected->format)
        stored->scheme.activation_format = expected->activation_format;
    bool scaled = module->tensor_scale || !stored->may_lack_tensor_scale;
    return stored->scheme.format == BQ_FORMAT_NVFP4 && scaled ? check_tensor_scale(module) : BQ_OK;
}
