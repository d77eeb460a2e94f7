# What the quick self-check times. It is too small to say much about speed.
name: self_check
budget: 20s
timing: {cache: warm}
workloads:
  - format: mxfp4
    shapes: [{n: 256, k: 512}]
    tokens: [1, 16]
