# Llama-3.1-8B's layers in block FP8: weight-only, quantized, and whichever is faster.
#
#     bqtune run configs/bench_auto.yaml
#     bqtune bench configs/bench_auto.yaml --table bench_auto_table.json --format csv
name: bench_auto
device: gpu
expect: sm_90
workloads:
  - op: dense
    format: fp8_block
    quantize_activations: [false, true, auto]
    scaling: dynamic
    shapes:
      - {n: 6144, k: 4096}
      - {n: 4096, k: 4096}
      - {n: 28672, k: 4096}
      - {n: 4096, k: 14336}
    tokens: {min: 1, max: 8192}
