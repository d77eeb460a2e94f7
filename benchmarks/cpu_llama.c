/*
 * llama.cpp as a peer, through the public interface of its ggml library.
 */
#include "benchmarks/cpu.h"

#ifdef BQ_HAVE_GGML

#include <ggml-alloc.h>
#include <ggml-cpu.h>
#include <stdlib.h>
#include <string.h>

static ggml_backend_t backend;

/* A block is its scale, then 16 bytes with columns i and i + 16. */
static uint8_t *blocks_of(const bq_tensor *tensor)
{
    int64_t count = tensor->n * tensor->k / 32;
    uint8_t *blocks = calloc((size_t)count, 17);
    const uint8_t *codes = tensor->codes, *scales = tensor->scales;
    for (int64_t block = 0; block < count; block++) {
        blocks[17 * block] = scales[block];
        for (int i = 0; i < 32; i++)
            blocks[17 * block + 1 + i % 16] |= (codes[16 * block + i / 2] >> i % 2 * 4 & 15)
                                               << i / 16 * 4;
    }
    return blocks;
}

static struct ggml_context *new_context(void)
{
    return ggml_init((struct ggml_init_params){ .mem_size = 1 << 20, .no_alloc = true });
}

static void open_in(contender *self, ggml_backend_buffer_type_t type)
{
    const bq_tensor *tensor = self->tensor;
    backend = backend ? backend : ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(backend, self->threads);
    self->plan = ggml_cpu_has_avx2() ? "built with AVX2" : "built without AVX2";
    size_copies(self, (size_t)(tensor->n * tensor->k / 32 * 17));
    uint8_t *blocks = blocks_of(tensor);
    for (int copy = 0; copy < self->copies; copy++) {
        struct ggml_context *stored = new_context(), *computed = new_context();
        struct ggml_tensor *w = ggml_new_tensor_2d(stored, GGML_TYPE_MXFP4, tensor->k, tensor->n);
        ggml_backend_alloc_ctx_tensors_from_buft(stored, type);
        if (type != ggml_backend_cpu_buffer_type() && !w->extra) {
            self->copies = 0; /* this build cannot repack MXFP4 */
            break;
        }
        ggml_backend_tensor_set(w, blocks, 0, self->bytes);
        struct ggml_tensor *x = ggml_new_tensor_1d(computed, GGML_TYPE_F32, tensor->k);
        struct ggml_tensor *y = ggml_mul_mat(computed, w, x);
        x->data = self->x;
        y->data = self->y;
        self->state[copy] = ggml_new_graph(computed);
        ggml_build_forward_expand(self->state[copy], y);
    }
    free(blocks);
}

void llama_open_plain(contender *self)
{
    open_in(self, ggml_backend_cpu_buffer_type());
}

void llama_open_repacked(contender *self)
{
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    ggml_backend_dev_get_extra_bufts_t extra_types;
    *(void **)&extra_types =
        ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t *type = extra_types(ggml_backend_reg_dev_get(cpu, 0)); *type;
         type++)
        if (strstr(ggml_backend_buft_name(*type), "REPACK"))
            open_in(self, *type);
}

void llama_call(const contender *self, int copy)
{
    if (ggml_backend_graph_compute(backend, self->state[copy]) != GGML_STATUS_SUCCESS)
        abort();
}

#endif
