# Two plans that write out of bounds on a real GPU. The build copies this file beside the plug-in:
#
#     build/bqtune run build/planted_cuda.yaml
#     build/bqtune query --db planted_cuda.db failures
#
# The run completes, with one plan recorded as wrong, for an out-of-bounds write, and one as a crash.
device: cuda
search: exhaustive
plugins: [libplanted_cuda.so]
workloads:
  - op: dense
    format: fp8_block
    shapes: [{n: 1024, k: 1024}]
    tokens: [16]
    families: [planted_cuda, cuda_plain]
