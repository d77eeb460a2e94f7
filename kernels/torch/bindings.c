/*
 * Python checks a call and binds it, once for each signature: the payload's address, and all that
 * the checks read but for the token count. This file remembers the answers, so a later call only
 * has to see that its tensors agree on their rows. Any doubt sends it back to Python.
 *
 * Python forgets an address before its memory is freed. A payload that has been overwritten shows
 * by its stamp: the label on the CPU, and on a GPU PyTorch's count of writes. payload.py says why.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "bq_driver.h"
#include "torch/call.h"

enum { LABEL_BYTES = 512, BUCKET_BITS = 12 };

/* These have no padding, and are compared as bytes. */
typedef struct signature {
    const bq_torch_operator *operator_row;
    const void *payload;
    struct {
        int32_t dtype, device_type, device_index, rank;
        int64_t width, count;
    } tensors[BQ_TORCH_TENSORS];
    int64_t experts, n, k;
    int32_t dtype, shard;
} signature;

typedef struct stamp {
    int64_t version;
    unsigned char label[LABEL_BYTES];
} stamp;

typedef struct record {
    bq_torch_binding binding; /* first, so that it leads back here */
    signature signature;
    stamp stamp;
    atomic_int users;
    struct record *next;
    bq_torch_product products[];
} record;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static record *buckets[1 << BUCKET_BITS];

/* A call that is waiting for its binder. */
typedef struct question {
    const bq_invocation *call;
    signature signature;
    stamp stamp;
    record *answer;
} question;

static _Thread_local question *asked;

static record **bucket_of(const void *payload)
{
    return &buckets[(uintptr_t)payload * 0x9E3779B97F4A7C15U >> (64 - BUCKET_BITS)];
}

/* Of a row. An embedding's ids have none, and a payload or `out` with gaps never passes. */
static int64_t width_of(const bq_invocation *call, int role)
{
    const bq_view *view = &call->views[role];
    if (!view->rank || (role == BQ_TORCH_IDS && call->operator_row->op == BQ_OP_EMBEDDING))
        return 0;
    bool has_gaps = !view->contiguous && (role == BQ_TORCH_PAYLOAD || role == BQ_TORCH_OUT);
    return has_gaps ? -1 : view->sizes[view->rank - 1];
}

static void sign(const bq_invocation *call, signature *out)
{
    const torch_value *values = call->values;
    bq_torch_role dtype = call->given[BQ_TORCH_DTYPE] ? BQ_TORCH_DTYPE : BQ_TORCH_OPTIONAL_DTYPE;
    *out = (signature){
        .operator_row = call->operator_row,
        .payload = call->views[BQ_TORCH_PAYLOAD].data,
        .experts = values[BQ_TORCH_EXPERTS].integer,
        .n = values[BQ_TORCH_N].integer,
        .k = values[BQ_TORCH_K].integer,
        .dtype = call->given[dtype] ? values[dtype].dtype : -1,
        .shard = values[BQ_TORCH_SHARD].flag,
    };
    for (int role = BQ_TORCH_OUT; role < BQ_TORCH_TENSORS; role++) {
        const bq_view *view = &call->views[role];
        out->tensors[role] = (__typeof__(out->tensors[role])){
            view->dtype,          view->device_type,
            view->device_index,   view->tensor ? (int32_t)view->rank : -1,
            width_of(call, role), role >= BQ_TORCH_PAYLOAD ? view->count : 0,
        };
    }
}

/* An inference tensor has no version, and a storage that was resized to nothing has no label. */
static bq_status read_stamp(const bq_invocation *call, stamp *out)
{
    const bq_view *payload = &call->views[BQ_TORCH_PAYLOAD];
    *out = (stamp){ 0 };
    if (bq_invocation_is_on_cpu(call)) {
        int64_t bytes = 0, offset = 0;
        bq_torch.aoti_torch_get_storage_size(payload->tensor, &bytes);
        bq_torch.aoti_torch_get_storage_offset(payload->tensor, &offset);
        if (payload->count >= LABEL_BYTES && offset + payload->count <= bytes)
            memcpy(out->label, (char *)payload->data + payload->count - LABEL_BYTES, LABEL_BYTES);
        return BQ_OK;
    }
    torch_value stack = bq_torch_share(payload->tensor);
    BQ_TRY(bq_torch_call("aten::is_inference", "", &stack));
    if (stack.flag)
        return BQ_OK;
    stack = bq_torch_share(payload->tensor);
    BQ_TRY(bq_torch_call("aten::_version", "", &stack));
    out->version = stack.integer;
    return BQ_OK;
}

static record *find(const question *wanted)
{
    pthread_mutex_lock(&lock);
    record *each = *bucket_of(wanted->signature.payload);
    while (each && (each->binding.provisional ||
                    memcmp(&each->signature, &wanted->signature, sizeof(signature)) != 0 ||
                    memcmp(&each->stamp, &wanted->stamp, sizeof(stamp)) != 0))
        each = each->next;
    if (each)
        each->users++;
    pthread_mutex_unlock(&lock);
    return each;
}

/* The signature has vouched for the ranks. */
static bool rows_agree(const bq_invocation *call)
{
    const int64_t *sizes = NULL;
    bq_invocation_rows(call, &sizes);
    for (int role = BQ_TORCH_OUT; role < BQ_TORCH_PAYLOAD; role++)
        for (int64_t i = 0; i < call->views[role].rank - 1; i++)
            if (call->views[role].sizes[i] != sizes[i])
                return false;
    return true;
}

/* A GPU's ids are checked on the device. Those with gaps are left to Python. */
static bool ids_are_in_range(const bq_invocation *call, int64_t limit)
{
    const bq_view *ids = &call->views[BQ_TORCH_IDS];
    if (!limit || !bq_invocation_is_on_cpu(call))
        return true;
    bool narrow = ids->dtype == bq_torch.aoti_torch_dtype_int32();
    for (int64_t i = 0; ids->contiguous && i < ids->count; i++) {
        int64_t id = narrow ? ((const int32_t *)ids->data)[i] : ((const int64_t *)ids->data)[i];
        if (id < 0 || id >= limit)
            return false;
    }
    return ids->contiguous;
}

bq_status bq_binding_acquire(const bq_invocation *call, const bq_torch_binding **binding)
{
    question ours;
    ours.call = call;
    sign(call, &ours.signature);
    BQ_TRY(read_stamp(call, &ours.stamp));
    ours.answer = find(&ours);
    bq_status status = BQ_OK;
    if (ours.answer &&
        !(rows_agree(call) && ids_are_in_range(call, ours.answer->binding.id_limit))) {
        ours.answer->users--;
        ours.answer = NULL;
    }
    if (!ours.answer) {
        question *outer = asked;
        asked = &ours;
        status = bq_invocation_ask_binder(call);
        asked = outer;
    }
    *binding = (bq_torch_binding *)ours.answer;
    return ours.answer ? BQ_OK : status != BQ_OK ? status : BQ_ERR_INPUT;
}

void bq_binding_release(const bq_torch_binding *binding)
{
    ((record *)binding)->users--;
}

static bool is_outdated(const record *each, const record *newer)
{
    return !each->users && memcmp(&each->signature, &newer->signature, sizeof(signature)) == 0;
}

static bool is_owned(const record *each, const record *like)
{
    return each->signature.payload == like->signature.payload &&
           (!like->binding.owner || each->binding.owner == like->binding.owner);
}

/* Returns those that it took out. Needs the lock. */
static record *unlink_records(bool (*goes)(const record *, const record *), const record *other)
{
    record *taken = NULL;
    for (record **link = bucket_of(other->signature.payload); *link;) {
        record *each = *link;
        if (!goes(each, other)) {
            link = &each->next;
            continue;
        }
        *link = each->next;
        each->next = taken;
        taken = each;
    }
    return taken;
}

static void free_when_idle(record *list)
{
    for (record *next = NULL; list; list = next) {
        while (list->users)
            sched_yield();
        next = list->next;
        free(list);
    }
}

bq_status bq_torch_accept(const bq_torch_binding *binding)
{
    if (!asked || asked->answer)
        return bq_fail(BQ_ERR_INPUT, "no call is waiting for a binding");
    BQ_TRY(read_stamp(asked->call, &asked->stamp)); /* the binder may have written a label */
    size_t bytes = binding->product_count * sizeof *binding->products;
    record *made = malloc(sizeof *made + bytes);
    if (!made)
        return bq_fail(BQ_ERR_MEMORY, "no memory for a binding");
    *made = (record){ *binding, asked->signature, asked->stamp, .users = 1 };
    made->binding.products = memcpy(made->products, binding->products, bytes);
    asked->answer = made;

    pthread_mutex_lock(&lock);
    record *outdated = unlink_records(is_outdated, made);
    record **bucket = bucket_of(made->signature.payload);
    made->next = *bucket;
    *bucket = made;
    pthread_mutex_unlock(&lock);
    free_when_idle(outdated);
    return BQ_OK;
}

void bq_torch_refuse(const char *message)
{
    bq_fail(BQ_ERR_INPUT, "%s", message);
}

void bq_torch_forget(const void *payload, const bq_weight *owner)
{
    record like = { .binding.owner = owner, .signature.payload = payload };
    pthread_mutex_lock(&lock);
    record *taken = unlink_records(is_owned, &like);
    pthread_mutex_unlock(&lock);
    free_when_idle(taken);
}
