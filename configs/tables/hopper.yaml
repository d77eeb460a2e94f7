# Makes h100.json and h200.json: the problems of ../h100.yaml and ../bench_*.yaml, but
# for the always-quantized ones of bench_auto.yaml.
#
#     bqtune run configs/tables/hopper.yaml
#     bqtune export --db hopper.db --name h100 -o configs/tables/h100.json
name: hopper
device: gpu
expect: sm_90
budget: 480s
x-layer: &layer
  op: moe
  activation: bf16
  tokens: {min: 1, max: 8192}
workloads:
  - op: dense
    format: [fp8_block, mxfp8, mxfp4, nvfp4]
    activation: bf16
    shapes:
      - {n: 8192, k: 6144}
      - {n: 4096, k: 4096}
      - {n: 1536, k: 7168}
      - {n: 28672, k: 4096}
      - {n: 4096, k: 14336}
    tokens: {min: 1, max: 8192}
  - op: dense
    format: [fp8_block, mxfp8, mxfp4, nvfp4]
    shapes: [{n: 6144, k: 4096}]
    tokens: {min: 1, max: 8192}
    weight: 0.5
  - <<: *layer
    format: fp8_block
    shapes: [{experts: 16, hidden: 4096, intermediate: 6400, top_k: 2}]
  - <<: *layer
    format: [fp8_block, nvfp4]
    shapes: [{experts: 128, hidden: 2048, intermediate: 768, top_k: 8}]
  - <<: *layer # gpt-oss-20b
    format: mxfp4
    function: clamped_swiglu
    gating: interleaved
    shapes: [{experts: 32, hidden: 2880, intermediate: 2880, top_k: 4}]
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
    tokens: {min: 1, max: 8192}
  - op: moe
    format: fp8_block
    quantize_activations: true
    shapes:
      - {experts: 16, hidden: 4096, intermediate: 6400, top_k: 2}
      - {experts: 128, hidden: 2048, intermediate: 768, top_k: 8}
    tokens: {min: 1, max: 8192}
  - op: dense # Llama-3.1-8B
    format: fp8_block
    quantize_activations: auto
    shapes:
      - {n: 6144, k: 4096}
      - {n: 4096, k: 4096}
      - {n: 28672, k: 4096}
      - {n: 4096, k: 14336}
    tokens: {min: 1, max: 8192}
  - op: dense
    format: int4_g128
    shapes:
      - {n: 8192, k: 6144}
      - {n: 4096, k: 4096}
      - {n: 1536, k: 7168}
      - {n: 28672, k: 4096}
      - {n: 4096, k: 14336}
    tokens: {min: 1, max: 8192}
  - op: dense
    format: affine4_g128
    shapes: [{n: 8192, k: 6144}, {n: 4096, k: 4096}]
    tokens: {min: 1, max: 8192}
  - op: dense
    format: mxfp4
    quantize_activations: true
    activation_format: fp8_block
    scaling: prequantized
    shapes: [{n: 8192, k: 6144}, {n: 4096, k: 4096}]
    tokens: {min: 1, max: 8192}
  - <<: *layer
    format: [int4_g128, mxfp4]
    shapes: [{experts: 128, hidden: 2048, intermediate: 768, top_k: 8}]
