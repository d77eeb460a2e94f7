# Llama-3.1-8B's four linear shapes on the simulated H100, whose sizes count in units of 64.
name: mirror
device: mirror
plugins: [libmirror.so]
budget: 60s
workloads:
  - op: dense
    format: fp8_block
    shapes: [{n: 96, k: 64}, {n: 64, k: 64}, {n: 448, k: 64}, {n: 64, k: 224}]
    tokens: {min: 1, max: 8192}
