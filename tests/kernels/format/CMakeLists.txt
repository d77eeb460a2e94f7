bq_add_tests(. numbers tensors reference operations LIBRARIES bq)
bq_add_tests(. experts quantized LIBRARIES bq_test_layers)
