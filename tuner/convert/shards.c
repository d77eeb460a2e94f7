/*
 * Writing safetensors. A module's tensors share a shard. Within one, wider elements come first and
 * the header is padded, so that every tensor is aligned.
 */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "tuner/base/output.h"
#include "tuner/convert/convert.h"

typedef struct shard {
    bq_slot **slots;
    size_t count, bytes;
} shard;

static bq_status write_at(const char *path, size_t offset, const char *data, size_t bytes)
{
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    ssize_t written = 0;
    for (size_t done = 0; file >= 0 && done < bytes && written >= 0; done += (size_t)written)
        written = pwrite(file, data + done, bytes - done, (off_t)(offset + done));
    if (file < 0 || (close(file) != 0) + (written < 0))
        return bq_cannot_write(path);
    return BQ_OK;
}

bq_status bq_write_slot(const bq_slot *slot, size_t offset, const void *data, size_t bytes)
{
    return write_at(slot->path, slot->offset + offset, data, bytes);
}

static shard *divide_items(const bq_conversion *conversion, const bq_side *side, size_t *count)
{
    shard *shards = NULL;
    for (bq_item *item = conversion->items; item < conversion->items + conversion->item_count;
         item++) {
        if (item->side != side)
            continue;
        size_t bytes = 0;
        for (int i = 0; i < BQ_SLOTS; i++)
            bytes += item->slots[i].bytes;
        if (!shards || (!side && bytes && shards[*count - 1].bytes &&
                        shards[*count - 1].bytes + bytes > conversion->shard_bytes))
            BQ_APPEND(shards, *count, ((shard){ 0 }));
        shard *last = &shards[*count - 1];
        last->bytes += bytes;
        for (int i = 0; i < BQ_SLOTS; i++)
            if (item->slots[i].name)
                BQ_APPEND(last->slots, last->count, &item->slots[i]);
    }
    return shards;
}

static int by_width(const void *left, const void *right)
{
    const bq_slot *a = *(bq_slot *const *)left, *b = *(bq_slot *const *)right;
    return a->element_bits != b->element_bits ? b->element_bits - a->element_bits
                                              : strcmp(a->name, b->name);
}

static json_t *entry_of(const bq_slot *slot)
{
    json_t *shape = json_array();
    for (int i = 0; i < slot->rank; i++)
        json_array_append_new(shape, json_integer(slot->shape[i]));
    size_t end = slot->offset + slot->bytes;
    return json_pack("{s:s, s:o, s:[I,I]}", "dtype", slot->dtype, "shape", shape, "data_offsets",
                     (json_int_t)slot->offset, (json_int_t)end);
}

static bq_status write_header(const shard *part, const char *path, json_t *metadata)
{
    json_t *entries = json_pack("{s:O}", "__metadata__", metadata);
    for (size_t i = 0, offset = 0; i < part->count; offset += part->slots[i++]->bytes) {
        part->slots[i]->offset = offset;
        bq_need_memory(
            !json_object_set_new(entries, part->slots[i]->name, entry_of(part->slots[i])));
    }
    char *text = json_dumps(entries, JSON_COMPACT);
    json_decref(entries);
    bq_need_memory(text);
    size_t length = (strlen(text) + 7) / 8 * 8;
    uint64_t prefix = htole64(length);
    char *header = bq_text("%8s%-*s", "", (int)length, text);
    memcpy(header, &prefix, sizeof prefix);
    for (size_t i = 0; i < part->count; i++) {
        part->slots[i]->path = path;
        part->slots[i]->offset += sizeof prefix + length;
    }
    bq_status status = write_at(path, 0, header, sizeof prefix + length);
    free(header);
    free(text);
    return status;
}

static bq_status add_to_map(json_t *map, const shard *part, const char *file)
{
    for (size_t i = 0; i < part->count; i++) {
        if (json_object_get(map, part->slots[i]->name))
            return bq_fail(BQ_ERR_INPUT, "the output would have two tensors named \"%s\"",
                           part->slots[i]->name);
        bq_need_memory(json_object_set_new(map, part->slots[i]->name, json_string(file)) == 0);
    }
    return BQ_OK;
}

static bq_status write_index(const char *folder, json_t *map, size_t bytes)
{
    json_t *index =
        json_pack("{s:{s:I}, s:O}", "metadata", "total_size", (json_int_t)bytes, "weight_map", map);
    char *text = json_dumps(index, JSON_INDENT(2) | JSON_SORT_KEYS);
    bq_need_memory(text);
    bq_status status = bq_write_text(folder, "model.safetensors.index.json", text);
    free(text);
    json_decref(index);
    return status;
}

/* Those of the model itself, or else the one file of a side. */
static bq_status create_files(bq_conversion *conversion, const bq_side *side, const char *folder,
                              json_t *map, size_t *bytes)
{
    size_t count = 0;
    shard *shards = divide_items(conversion, side, &count);
    json_t *metadata =
        json_loads(bq_checkpoint_metadata(side ? side->checkpoint : conversion->source), 0, NULL);
    const char *framework = conversion->dialect == BQ_DIALECT_MLX ? "mlx" : "pt";
    bq_need_memory(json_object_set_new(metadata, "format", json_string(framework)) == 0);
    bq_status status = BQ_OK;
    for (size_t i = 0; i < count; i++) {
        char *path = count == 1
                         ? bq_text("%s/%s", folder, side ? side->name : "model.safetensors")
                         : bq_text("%s/model-%05zu-of-%05zu.safetensors", folder, i + 1, count);
        BQ_APPEND(conversion->shard_paths, conversion->shard_count, path);
        qsort((void *)shards[i].slots, shards[i].count, sizeof(bq_slot *), by_width);
        if (status == BQ_OK)
            status = add_to_map(map, &shards[i], strrchr(path, '/') + 1);
        if (status == BQ_OK)
            status = write_header(&shards[i], path, metadata);
        *bytes += shards[i].bytes;
        free((void *)shards[i].slots);
    }
    json_decref(metadata);
    free(shards);
    return status;
}

/* Given an index, vLLM reads no other file. So a draft head's file goes into it. */
static bq_status add_side(bq_conversion *conversion, const bq_side *side, const char *folder,
                          json_t *map, size_t *bytes)
{
    json_t *own = json_object();
    bq_status status = side->rewritten ? create_files(conversion, side, folder, own, bytes) : BQ_OK;
    const bq_array *array;
    for (size_t i = 0; !side->rewritten && (array = bq_checkpoint_array(side->checkpoint, i));
         i++) {
        bq_need_memory(json_object_set_new(own, array->name, json_string(side->name)) == 0);
        *bytes += array->bytes;
    }
    bq_need_memory(json_object_update_missing(map, own) == 0);
    json_decref(own);
    return status;
}

bq_status bq_create_shards(bq_conversion *conversion, const char *folder)
{
    size_t bytes = 0;
    json_t *map = json_object();
    bq_status status = create_files(conversion, NULL, folder, map, &bytes);
    bool sharded = conversion->shard_count > 1;
    for (size_t i = 0; status == BQ_OK && i < conversion->side_count; i++)
        if (conversion->sides[i].checkpoint)
            status = add_side(conversion, &conversion->sides[i], folder, map, &bytes);
    if (status == BQ_OK && sharded)
        status = write_index(folder, map, bytes);
    json_decref(map);
    return status;
}
