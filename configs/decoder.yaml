# One layer of `python -m bqtune.benchmark`, in the order of its calls.
name: decoder
workloads:
  - format: [fp8_block, nvfp4]
    tokens: [1, 32]
    sequence:
      - {n: 6144, k: 4096, finishes_norm: true}
      - other
      - {n: 4096, k: 4096, residual: true, starts_norm: true}
      - {n: 28672, k: 4096, finishes_norm: true, function: silu, gating: stacked}
      - {n: 4096, k: 14336, residual: true, starts_norm: true}
