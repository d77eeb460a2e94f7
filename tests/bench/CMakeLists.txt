bq_add_test(bench SOURCES bench.c LIBRARIES bq_test_run)
