# Block FP8 with quantized activations, timed without dependent launch, as the peers were:
#
#     bqtune bench configs/bench_w8a8.yaml --table configs/tables/h200.json --format csv
name: bench_w8a8
device: gpu
expect: sm_90
timing: {launch: graph, cache: cold, dependent_launch: false}
workloads:
  - op: dense
    format: fp8_block
    quantize_activations: true
    scaling: prequantized
    shapes:
      - {n: 8192, k: 6144}
      - {n: 4096, k: 4096}
      - {n: 1536, k: 7168}
      - {n: 28672, k: 4096}
      - {n: 4096, k: 14336}
    tokens: [16, 32, 64, 128, 256, 512, 1024, 2048, 8192]
  - op: moe
    format: fp8_block
    quantize_activations: true
    shapes:
      - {experts: 16, hidden: 4096, intermediate: 6400, top_k: 2}
      - {experts: 128, hidden: 2048, intermediate: 768, top_k: 8}
    tokens: [1, 16, 128, 1024, 8192]
