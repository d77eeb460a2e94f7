# Only families that every processor has.
device: cpu
plugins: [libplugin.so]
workloads:
  - format: fp8_block
    activation: f32
    shapes: {n: 24, k: 64}
    tokens: [1, 4]
    families: release_floats
  - model: model
    fqns: o_proj
    tokens: 1
    families: cpu_portable
    axes: {cpu_portable: {threads: 1}}
