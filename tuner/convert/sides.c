/*
 * The rest of the model's folder. All of it comes along, but for other copies of the old weights
 * and settings, which a reader could take in place of the new ones.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tuner/base/output.h"
#include "tuner/convert/convert.h"

enum { COPY_BYTES = 1 << 30 };

/* Patterns for paths from the model's folder: two for its own entries, and one for those below. */
static const char replaced[] = "@(config.json|?(hf_)quant?(ize|ization)_config.json|*.@("
                               "safetensors|bin|h5|msgpack).index*.json|"
                               ".git|.cache)";
static const char stale[] =
    "@(?(diffusion_)pytorch_model?([-.]*).bin|tf_model*.h5|flax_model*.msgpack|rust_model.ot|"
    "openvino_model*|model.@(bin|pt|pth|ckpt*|tflite)|model*.onnx*|*.gguf|*.nemo|"
    "model?(-+([0-9])-of-+([0-9])).safetensors|consolidated*.@(safetensors|pt|pth))";
static const char exports[] =
    "@(original|metal|onnx|openvino|coreml)/*.@(safetensors?(.index.json)|"
    "bin|pt|pth|onnx*|xml|gguf|mlmodel)";

/* A safetensors file beside the model's own is a copy of them, or a draft head, or unrelated. */
static bq_status look_inside(const bq_conversion *conversion, const char *path, bq_side *side)
{
    bq_status status = bq_checkpoint_open(path, &side->checkpoint);
    if (status == BQ_ERR_INPUT) {
        bq_cli_warn("copying a file that cannot be read: %s", bq_last_error());
        return BQ_OK;
    }
    size_t count = 0, repeated = 0;
    bool draft = false, quantized = false;
    for (const bq_module *module;
         status == BQ_OK && (module = bq_checkpoint_module(side->checkpoint, count)); count++) {
        bool known = bq_checkpoint_find_module(conversion->source, module->name);
        repeated += known;
        draft |= !known && bq_is_draft(&conversion->parts, module->name);
        quantized |= module->scheme->storage != BQ_STORAGE_PLAIN;
    }
    bool described = quantized && strcmp(bq_checkpoint_dialect(conversion->source), "none") != 0;
    side->stale = !draft && 2 * repeated > count;
    if (side->stale || !(draft || described)) {
        bq_checkpoint_close(side->checkpoint);
        side->checkpoint = NULL;
    }
    return status;
}

static bq_status add_side(bq_conversion *conversion, const char *path, const char *name)
{
    bool top = !strchr(name, '/');
    bq_side side = { .name = bq_text("%s", name),
                     .stale = bq_matches(top ? stale : exports, name) };
    bq_status status = BQ_OK;
    if (top && !side.stale && bq_matches("[!.]*.safetensors", name))
        status = look_inside(conversion, path, &side);
    if (side.stale)
        bq_cli_warn("leaving out %s, which holds the weights as they were", name);
    BQ_APPEND(conversion->sides, conversion->side_count, side);
    return status;
}

static json_t *paths_of_shards(const bq_checkpoint *source)
{
    json_t *paths = json_object();
    const bq_array *array;
    for (size_t i = 0; (array = bq_checkpoint_array(source, i)); i++)
        bq_need_memory(json_object_set_new_nocheck(paths, array->file, json_true()) == 0);
    return paths;
}

static bq_status walk(bq_conversion *conversion, const char *folder, const json_t *shards)
{
    size_t root_bytes = strlen(bq_checkpoint_folder(conversion->source)) + 1;
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    bq_status status =
        count < 0 ? bq_fail(BQ_ERR_IO, "reading %s: %s", folder, strerror(errno)) : BQ_OK;
    for (int i = 0; i < count; i++) {
        char *path = bq_text("%s/%s", folder, entries[i]->d_name), *name = path + root_bytes;
        bool passed = bq_matches(".?(.)", entries[i]->d_name) || json_object_get(shards, path) ||
                      (!strchr(name, '/') && bq_matches(replaced, name));
        struct stat about;
        if (status == BQ_OK && !passed)
            status = lstat(path, &about) == 0 && S_ISDIR(about.st_mode)
                         ? walk(conversion, path, shards)
                         : add_side(conversion, path, name);
        free(path);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

bq_status bq_find_sides(bq_conversion *conversion, const char *path)
{
    const char *folder = bq_checkpoint_folder(conversion->source);
    struct stat about;
    bool lone_file = stat(path, &about) == 0 && !S_ISDIR(about.st_mode) &&
                     strcmp(bq_checkpoint_config(conversion->source), "{}") == 0;
    if (lone_file)
        return BQ_OK;
    json_t *shards = paths_of_shards(conversion->source);
    bq_status status = walk(conversion, folder, shards);
    json_decref(shards);
    return status;
}

static bool copy_bytes(const char *from, const char *to, mode_t mode)
{
    int in = open(from, O_RDONLY | O_CLOEXEC);
    int out = in < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600 | (mode & 0177));
    ssize_t copied = out < 0 ? -1 : 1;
    while (copied > 0 && !bq_stop_signal)
        copied = sendfile(out, in, NULL, COPY_BYTES);
    bool failed = (out >= 0 && close(out) != 0) || copied < 0;
    if (in >= 0)
        close(in);
    return !failed;
}

/* A link to a file is followed, since the Hugging Face cache is made of them. One to a folder could
 * lead anywhere, so it stays a link. */
static bq_status copy_side(const char *from, char *to)
{
    struct stat about;
    bool found = stat(from, &about) == 0;
    if (!found || (!S_ISREG(about.st_mode) && !S_ISDIR(about.st_mode))) {
        bq_cli_warn("leaving out %s: %s", from, found ? "it is not a file" : strerror(errno));
        return BQ_OK;
    }
    char *slash = strrchr(to, '/');
    *slash = '\0';
    bq_status status = bq_output_folder(to);
    *slash = '/';
    char target[PATH_MAX];
    if (status == BQ_OK && !(S_ISDIR(about.st_mode) ? realpath(from, target) && !symlink(target, to)
                                                    : copy_bytes(from, to, about.st_mode)))
        status = bq_fail(BQ_ERR_IO, "copying %s: %s", from, strerror(errno));
    return status;
}

bq_status bq_copy_sides(const bq_conversion *conversion, const char *folder)
{
    bq_status status = BQ_OK;
    for (size_t i = 0; status == BQ_OK && i < conversion->side_count; i++) {
        const bq_side *side = &conversion->sides[i];
        char *from = bq_text("%s/%s", bq_checkpoint_folder(conversion->source), side->name);
        char *to = bq_text("%s/%s", folder, side->name);
        if (!side->stale && !side->rewritten)
            status = copy_side(from, to);
        free(from);
        free(to);
    }
    return status;
}
