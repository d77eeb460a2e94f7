/*
 * torch.ops.bqtune's kernels: from PyTorch's stack of arguments to a call, and back. The stable ABI
 * can raise only RuntimeError, so Python's modules ask afterwards what the failure was.
 */
#include "bq_driver.h"
#include "torch/call.h"

static _Thread_local bq_status latest_failure;

static bool is_optional(bq_torch_role role)
{
    return role == BQ_TORCH_OPTIONAL_DTYPE ||
           (role >= BQ_TORCH_X_SCALES && role < BQ_TORCH_GAIN && role != BQ_TORCH_PAYLOAD);
}

/* Takes over every argument, even after a failure. */
static bq_status unbox(const torch_value *stack, bq_invocation *call)
{
    bq_status status = BQ_OK;
    for (const bq_torch_role *role = call->operator_row->roles; *role; role++) {
        torch_value value = *stack++;
        if (is_optional(*role)) {
            torch_value *cell = value.cell;
            if (!cell)
                continue;
            value = *cell;
            bq_torch.operator_delete(cell);
        }
        call->given[*role] = true;
        call->values[*role] = value;
        bq_status read =
            *role < BQ_TORCH_TENSORS ? bq_view_read(value.tensor, &call->views[*role]) : BQ_OK;
        status = status == BQ_OK ? read : status;
    }
    return status;
}

bq_status bq_invocation_ask_binder(const bq_invocation *call)
{
    torch_value stack[BQ_TORCH_ROLES] = { 0 }, *next = stack;
    for (const bq_torch_role *role = call->operator_row->roles; *role; role++, next++) {
        if (!call->given[*role])
            continue;
        *next = *role < BQ_TORCH_TENSORS ? bq_torch_share(call->views[*role].tensor)
                                         : call->values[*role];
        if (is_optional(*role))
            *next = bq_torch_some(*next);
    }
    return bq_torch_call(call->operator_row->binder, "", stack);
}

static void run(const bq_torch_operator *row, torch_value *stack)
{
    bq_invocation call = { .operator_row = row };
    const bq_torch_binding *binding = NULL;
    bq_status status = unbox(stack, &call);
    if (status == BQ_OK)
        status = bq_binding_acquire(&call, &binding);
    if (status == BQ_OK) {
        status = bq_invocation_launch(&call, binding);
        bq_binding_release(binding);
    }
    bool returns_y = status == BQ_OK && !call.given[BQ_TORCH_OUT];
    if (returns_y)
        stack->tensor = call.views[BQ_TORCH_OUT].tensor;
    for (int role = BQ_TORCH_OUT + returns_y; role < BQ_TORCH_TENSORS; role++)
        if (call.views[role].tensor)
            bq_torch.aoti_torch_delete_tensor_object(call.views[role].tensor);
    torch_tensor *further[] = { call.gained.tensor, call.y_squares.tensor };
    for (size_t i = 0; i < BQ_COUNT(further) && further[i]; i++)
        if (status == BQ_OK)
            stack[1 + i].tensor = further[i];
        else
            bq_torch.aoti_torch_delete_tensor_object(further[i]);
    if (status == BQ_OK)
        return;
    latest_failure = status;
    bq_torch.aoti_torch_check(false, row->name, __FILE__, __LINE__, bq_last_error());
}

int bq_torch_failure(void)
{
    return latest_failure;
}

#define SCALING BQ_TORCH_X_SCALES, BQ_TORCH_OPTIONAL_DTYPE
#define LINEAR                                                                                     \
    BQ_TORCH_X, BQ_TORCH_PAYLOAD, BQ_TORCH_BIAS, BQ_TORCH_N, BQ_TORCH_K, BQ_TORCH_INPUT_SCALE,     \
        SCALING
#define FUSED                                                                                      \
    BQ_TORCH_X, BQ_TORCH_PAYLOAD, BQ_TORCH_BIAS, BQ_TORCH_N, BQ_TORCH_K, BQ_TORCH_X_SQUARES,       \
        BQ_TORCH_EPSILON, BQ_TORCH_RESIDUAL
#define EMBEDDING BQ_TORCH_IDS, BQ_TORCH_PAYLOAD, BQ_TORCH_K, BQ_TORCH_DTYPE, BQ_TORCH_SHARD
#define GATHER                                                                                     \
    BQ_TORCH_X, BQ_TORCH_IDS, BQ_TORCH_PAYLOAD, BQ_TORCH_BIAS, BQ_TORCH_EXPERTS, BQ_TORCH_N,       \
        BQ_TORCH_K, BQ_TORCH_INPUT_SCALE, SCALING
#define MOE                                                                                        \
    BQ_TORCH_X, BQ_TORCH_IDS, BQ_TORCH_ROUTING_WEIGHTS, BQ_TORCH_PAYLOAD, BQ_TORCH_BIAS,           \
        BQ_TORCH_DOWN_BIAS, BQ_TORCH_ALPHA, BQ_TORCH_LIMIT, BQ_TORCH_INPUT_SCALE,                  \
        BQ_TORCH_INTERMEDIATE_SCALE, SCALING

#define OPERATORS(X)                                                                               \
    X(linear, BQ_OP_DENSE, LINEAR)                                                                 \
    X(embedding, BQ_OP_EMBEDDING, EMBEDDING)                                                       \
    X(gather, BQ_OP_GATHER, GATHER)                                                                \
    X(moe, BQ_OP_MOE, MOE)                                                                         \
    X(fused_linear, BQ_OP_DENSE, FUSED)                                                            \
    X(fused_linear_norm, BQ_OP_DENSE, FUSED, BQ_TORCH_GAIN, BQ_TORCH_GAIN_OFFSET)                  \
    X(gather_into, BQ_OP_GATHER, BQ_TORCH_OUT, GATHER)                                             \
    X(moe_into, BQ_OP_MOE, BQ_TORCH_OUT, MOE)

/* A kernel is given no pointer of its own, so each row needs a function. */
#define DEFINE(name, op, ...)                                                                      \
    static torch_kernel run_##name;                                                                \
    static const bq_torch_operator name##_row = {                                                  \
        #name, "bqtune::_bind_" #name, run_##name, op, { __VA_ARGS__ }                             \
    };                                                                                             \
    static void run_##name(torch_value *stack, uint64_t arguments, uint64_t results)               \
    {                                                                                              \
        (void)arguments, (void)results;                                                            \
        run(&name##_row, stack);                                                                   \
    }
#define ROW(name, ...) &name##_row,

OPERATORS(DEFINE)

/* The library is kept until the process ends. */
static bq_status register_for(const char *key)
{
    static const bq_torch_operator *const rows[] = { OPERATORS(ROW) };
    torch_library *library = NULL;
    torch_error error =
        bq_torch.aoti_torch_library_init_impl("bqtune", key, __FILE__, __LINE__, &library);
    for (size_t i = 0; !error && i < BQ_COUNT(rows); i++)
        error =
            bq_torch.torch_library_impl(library, rows[i]->name, rows[i]->kernel, BQ_TORCH_VERSION);
    return bq_torch_status(error, "registering the operators");
}

bq_status bq_torch_register(bool gpu)
{
    BQ_TRY(bq_torch_open(gpu));
    BQ_TRY(register_for("CPU"));
    return gpu ? register_for("CUDA") : BQ_OK;
}
