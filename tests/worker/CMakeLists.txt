set(libraries bq_tuner bq_test_support bq_test_plugins)
bq_add_test(cli SOURCES cli.c LIBRARIES ${libraries})
bq_add_test(worker SOURCES worker.c LIBRARIES ${libraries})
bq_add_test(compile_pool SOURCES compilers.c LIBRARIES ${libraries})
