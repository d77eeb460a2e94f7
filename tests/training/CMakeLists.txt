bq_add_test(training SOURCES main.c gradients.c master.c LIBRARIES bq_test_layers ARGUMENTS cpu)

add_library(planted_gradient MODULE planted.c)
target_link_libraries(planted_gradient PRIVATE bq)
bq_add_test(training_tuning SOURCES tuning.c LIBRARIES bq_test_run)
add_dependencies(test_training_tuning planted_gradient)

if(BQ_HAVE_CUDA)
    add_device_tests(training)
    bq_add_test(training_compile SOURCES compile.c LIBRARIES bq_static LABELS compile)
    target_include_directories(test_training_compile PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
endif()
