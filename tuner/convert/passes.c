/*
 * Threads that take pieces in turn. A first pass finds the largest magnitudes that tensor scales
 * need, and a second writes. Each piece has its own place, so the order changes no byte.
 */
#include <math.h>
#include <pthread.h>

#include "tuner/base/output.h"
#include "tuner/convert/convert.h"

#define PROGRESS_S 5.0
/* The threads' buffers take at most this, and half of the largest matrix as floats. */
#define SPARE_BYTES ((size_t)96 << 20)

typedef struct pass {
    bq_conversion *conversion;
    bool measuring;
    pthread_mutex_t lock; /* for all below, and the items' magnitudes and losses */
    size_t item;
    int64_t matrix, first;
    double reported;
    bq_status status;
    char *message;
    const char *draft;
} pass;

static int64_t extent_of(const pass *all, const bq_item *item)
{
    if (all->measuring ? !item->magnitudes : !item->slots[BQ_SLOT_DATA].name)
        return 0;
    return item->module ? item->module->n : (int64_t)item->array->bytes;
}

static void report_progress(pass *all)
{
    if (bq_now() < all->reported + PROGRESS_S)
        return;
    all->reported = bq_now();
    fprintf(stderr, "%s tensor %zu of %zu\n", all->measuring ? "Measuring" : "Writing",
            all->item + 1, all->conversion->item_count);
}

/* NULL once there is no more to do. */
static bq_item *take_piece(pass *all, bq_piece *piece)
{
    while (all->status == BQ_OK && !bq_stop_signal && all->item < all->conversion->item_count) {
        bq_item *item = &all->conversion->items[all->item];
        int64_t left = extent_of(all, item) - all->first, count = bq_piece_count(item);
        if (left > 0) {
            *piece = (bq_piece){ item, all->matrix, all->first, left < count ? left : count };
            all->first += count;
            report_progress(all);
            return item;
        }
        all->first = 0;
        if (!item->module || ++all->matrix == item->module->matrices) {
            all->matrix = 0;
            all->item++;
        }
    }
    return NULL;
}

static void *work(void *context)
{
    pass *all = context;
    bq_set_draft(all->draft);
    bq_buffers buffers = { 0 };
    bq_piece piece;
    pthread_mutex_lock(&all->lock);
    for (bq_item *item; (item = take_piece(all, &piece));) {
        pthread_mutex_unlock(&all->lock);
        bq_loss loss = { 0 };
        float magnitude = 0;
        bq_status status = all->measuring
                               ? bq_measure_piece(&piece, &buffers, &magnitude)
                               : bq_write_piece(&piece, all->conversion->rule, &buffers, &loss);
        pthread_mutex_lock(&all->lock);
        if (all->measuring)
            item->magnitudes[piece.matrix] = fmaxf(item->magnitudes[piece.matrix], magnitude);
        item->loss.error_squares += loss.error_squares;
        item->loss.value_squares += loss.value_squares;
        item->loss.largest_error = fmax(item->loss.largest_error, loss.largest_error);
        if (status != BQ_OK && all->status == BQ_OK) {
            all->status = status;
            all->message = bq_text("%s", bq_last_error());
        }
    }
    pthread_mutex_unlock(&all->lock);
    for (int i = 0; i < BQ_BUFFERS; i++)
        free(buffers.data[i]);
    return NULL;
}

static size_t affordable_threads(const bq_conversion *conversion)
{
    size_t piece_bytes = 1, largest_bytes = 0;
    for (const bq_item *item = conversion->items; item < conversion->items + conversion->item_count;
         item++) {
        const bq_module *module = item->module;
        size_t bytes =
            module ? (size_t)(module->matrices * module->n * module->k) * sizeof(float) : 0;
        largest_bytes = bytes > largest_bytes ? bytes : largest_bytes;
        piece_bytes = bq_piece_bytes(item) > piece_bytes ? bq_piece_bytes(item) : piece_bytes;
    }
    return (SPARE_BYTES + largest_bytes / 2) / piece_bytes;
}

static bq_status run_pass(bq_conversion *conversion, bool measuring)
{
    pass all = { .conversion = conversion,
                 .measuring = measuring,
                 .draft = bq_draft(),
                 .lock = PTHREAD_MUTEX_INITIALIZER,
                 .reported = bq_now() };
    bq_run_threads((int64_t)affordable_threads(conversion), work, &all);
    if (all.status != BQ_OK)
        bq_fail(all.status, "%s", all.message);
    free(all.message);
    return bq_stop_signal ? bq_fail(BQ_ERR_IO, "interrupted; nothing was written") : all.status;
}

bq_status bq_fill_shards(bq_conversion *conversion)
{
    bq_status status = run_pass(conversion, true);
    if (status != BQ_OK)
        return status;
    bq_share_magnitudes(conversion);
    return run_pass(conversion, false);
}
