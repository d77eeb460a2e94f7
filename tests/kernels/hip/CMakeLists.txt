if(NOT BQ_HIP)
    return()
endif()
include_directories(${PROJECT_SOURCE_DIR}/kernels)

bq_add_tests(. host LIBRARIES bq_static bq_test_support)
bq_add_test(hip_compile SOURCES compile.c LIBRARIES bq_static bq_test_support LABELS compile)
bq_add_run(sweep_hip_compile test_hip_compile --all CONFIGURATIONS sweep)
set_tests_properties(sweep_hip_compile PROPERTIES TIMEOUT 7200)
