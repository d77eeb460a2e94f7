# These reach below the public headers, so they link the static library.
include_directories(${PROJECT_SOURCE_DIR}/kernels)
bq_add_tests(. pool families LIBRARIES bq_static)

bq_add_tests(. openmp LIBRARIES bq bq_test_support bq_test_plugins ${CMAKE_DL_LIBS})
