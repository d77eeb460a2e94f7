name: every_key
device: cpu
expect: avx2
budget: 1h30m
search: random
seed: 7
max_plans: 3
trial_timeout: 500ms
timing: {launch: eager, cache: warm, dependent_launch: true}
plugins: [libplugin.so]
x-small: &small {n: 64, k: 128}
workloads:
  - op: dense
    format: [fp8_tensor, fp8_channel]
    activation: f16
    quantize_activations: true
    scaling: static
    shapes: [*small]
    tokens: [1, {min: 8, max: 40}]
    weight: 4
    strategies: [inline, native]
    exclude_families: cpu_dequant
  - op: gather
    format: affine4_g64
    f32_output: true
    shapes: {<<: *small, experts: 3}
    routing: {counts: [9, 0, 7]}
  - op: grouped
    format: mxfp8
    backward_override: high_precision
    shapes: {<<: *small, experts: 2}
  - op: moe
    format: mxfp4
    function: clamped_swiglu
    gating: interleaved
    shapes: {experts: 4, top_k: 2, hidden: 64, intermediate: 32}
    routing: {skew: 1.2}
    families: cpu_portable
    axes: {cpu_portable: {threads: [1, 2]}}
  - model: model
    tensor_parallel: 2
    fqns: self_attn
    unfused: true
  - model: model
    expert_parallel: 2
    fqns: experts
