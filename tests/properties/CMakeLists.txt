bq_add_test(properties SOURCES calls.c draws.c lookups.c main.c packing.c
    LIBRARIES bq_test_layers bq_test_records ARGUMENTS cpu)
bq_add_run(properties_gpu test_properties cuda:0 1 40 LABELS gpu)
