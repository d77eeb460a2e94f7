/*
 * libbq_checkpoint: safetensors checkpoints, in any dialect, as canonical tensors.
 *
 *     bq_checkpoint_open("Qwen3-32B-FP8", &checkpoint);
 *     module = bq_checkpoint_find_module(checkpoint, "model.layers.0.mlp.down_proj");
 *     bq_module_read(module, 0, 0, module->n, &tensor);
 *
 * Opening maps the files and reads their headers alone. An open checkpoint never changes, so
 * threads may share it. It owns the structs and strings that it hands out; those structs may gain
 * members, so never copy or allocate one. Whatever is wrong with a file is BQ_ERR_INPUT, and
 * bq_last_error names the file and the tensor.
 */
#ifndef BQ_CHECKPOINT_H
#define BQ_CHECKPOINT_H

#include "bq_base.h"

typedef struct bq_checkpoint bq_checkpoint;
typedef struct bq_module bq_module;

/*
 * `path` is a model's folder, an index, one safetensors file, or a config.json with no tensors. It
 * may also be a model in Hugging Face's cache: its repository's folder, or its id.
 */
BQ_API bq_status bq_checkpoint_open(const char *path, bq_checkpoint **checkpoint);
BQ_API void bq_checkpoint_close(bq_checkpoint *checkpoint);

/* Whether `id` is no path, but that of a model in the cache, such as "Qwen/Qwen3-32B-FP8". */
BQ_API bool bq_checkpoint_is_cached(const char *id);

BQ_API const char *bq_checkpoint_folder(const bq_checkpoint *checkpoint);
/*
 * "none", "mlx", "fp8", "modelopt", "compressed-tensors", "mxfp4", "quark", "gptq", "awq",
 * "auto-round", "torchao", "mistral", or "other" where only the tensors are familiar.
 */
BQ_API const char *bq_checkpoint_dialect(const bq_checkpoint *checkpoint);
/*
 * config.json as strict JSON, or "{}". The settings of hf_quant_config.json and its like are merged
 * into its quantization_config. Python's NaN and Infinity become "<NaN>", "<Infinity>" and
 * "<-Infinity>".
 */
BQ_API const char *bq_checkpoint_config(const bq_checkpoint *checkpoint);
/* The part of it that says how the model is quantized, or "{}". */
BQ_API const char *bq_checkpoint_settings(const bq_checkpoint *checkpoint);
/* The files' __metadata__ as one JSON object, less any settings of quantization. */
BQ_API const char *bq_checkpoint_metadata(const bq_checkpoint *checkpoint);

/* ---- Arrays: what the files hold ---- */

typedef struct bq_array {
    const char *name;
    const char *file;
    const char *dtype; /* as safetensors spells it: "BF16", "F8_E4M3" */
    int element_bits;
    int rank;
    const int64_t *shape;
    const void *data; /* in the mapped file, with no promise of alignment */
    size_t bytes;
    const bq_module *module; /* whose codes, scales or activation scales these are; or NULL */
} bq_array;

/* In the order of their names. NULL past the last, or if there is none of that name. */
BQ_API const bq_array *bq_checkpoint_array(const bq_checkpoint *checkpoint, size_t index);
BQ_API const bq_array *bq_checkpoint_find_array(const bq_checkpoint *checkpoint, const char *name);

/* Whether its elements are BF16, F16 or F32, and which. `dtype` may be NULL. */
BQ_API bool bq_array_is_float(const bq_array *array, bq_dtype *dtype);
/* Copies bytes out. Unlike reading `data`, this leaves none of the file in the process's memory. */
BQ_API bq_status bq_array_read(const bq_array *array, size_t offset, size_t bytes, void *to);

/* ---- Modules: weight matrices, each made of one or more arrays ---- */

typedef enum bq_storage {
    BQ_STORAGE_PLAIN = 0, /* 16-bit or 32-bit floats */
    BQ_STORAGE_FORMAT,    /* one of libbq's formats */
} bq_storage;

/* What a checkpoint declares of a module's inputs. */
typedef enum bq_activation_scheme {
    BQ_ACTIVATIONS_PLAIN = 0,  /* not quantized, or not to the weights' format */
    BQ_ACTIVATIONS_DYNAMIC,    /* quantized, with scales that are found at each call */
    BQ_ACTIVATIONS_CALIBRATED, /* with a stored scale: FP8's static one, or nvfp4's tensor scale */
} bq_activation_scheme;

typedef struct bq_scheme {
    bq_storage storage;
    bq_format format; /* BQ_STORAGE_FORMAT only */
    bq_dtype dtype;   /* BQ_STORAGE_PLAIN only */
    bq_activation_scheme activations;
    bool reordered; /* in activation order: a group's columns lie anywhere in the row */
    bq_x_format activation_format; /* W4A8: the FP8 of its inputs, with dynamic scales; or else 0 */
} bq_scheme;

struct bq_module {
    const char *name; /* with no ".weight" */
    const bq_scheme *scheme;
    int64_t matrices; /* 1, unless experts or heads are stacked */
    int64_t n, k;     /* of each matrix, as it is stored, unless k_first */
    bool stacked;     /* has a leading dimension, even one of 1 */
    bool transposed;  /* stored for y = x W, so its n rows are the inputs */
    const bq_array *codes;
    const bq_array *scales, *tensor_scale, *biases; /* each may be NULL */
    const bq_array *extra; /* under a plain module, a tensor that no linear layer has; or NULL */
    const bq_array *input_scale;          /* or NULL */
    const bq_array *zero_points, *groups; /* of integers; each may be NULL */
    bool k_first; /* stored as [k, n] with its blocks along k, and read as [n, k] */
};

/* In the order of their names. NULL past the last, or if there is none of that name. */
BQ_API const bq_module *bq_checkpoint_module(const bq_checkpoint *checkpoint, size_t index);
BQ_API const bq_module *bq_checkpoint_find_module(const bq_checkpoint *checkpoint,
                                                  const char *name);

/*
 * Rows of a BQ_STORAGE_FORMAT module as a new, checked tensor, for bq_tensor_free to release. In
 * fp8_block, first_row is a multiple of 128. A reordered module is BQ_ERR_UNSUPPORTED, and so is
 * one whose blocks start afresh in each chunk of its rows.
 */
BQ_API bq_status bq_module_read(const bq_module *module, int64_t matrix, int64_t first_row,
                                int64_t rows, bq_tensor *tensor);
/*
 * The same for a reordered module too. Column j of the tensor is the module's column order[j], so
 * it multiplies x[order[j]]. `order` has room for k, and is 0, 1, 2... for any other module.
 */
BQ_API bq_status bq_module_read_sorted(const bq_module *module, int64_t matrix, int64_t first_row,
                                       int64_t rows, bq_tensor *tensor);
BQ_API bq_status bq_module_order(const bq_module *module, int32_t *order);
/* The scale of a matrix's inputs, as a factor. It is 0 if the module has none. */
BQ_API bq_status bq_module_input_scale(const bq_module *module, int64_t matrix, float *scale);
/* Any rows of any module, as values[rows, k]. */
BQ_API bq_status bq_module_decode(const bq_module *module, int64_t matrix, int64_t first_row,
                                  int64_t rows, float *values);

/* ---- What the config says, for a model whose tensors are not at hand ---- */

/* Dialects differ in which kinds they quantize without naming them. */
typedef enum bq_module_kind {
    BQ_MODULE_LINEAR = 0,
    BQ_MODULE_HEAD,
    BQ_MODULE_EMBEDDING,
    BQ_MODULE_ROUTER,
} bq_module_kind;

/* The scheme that the settings give a module, after skip lists and overrides. Never NULL. */
BQ_API const bq_scheme *bq_checkpoint_scheme(const bq_checkpoint *checkpoint, const char *name,
                                             bq_module_kind kind);

#endif
