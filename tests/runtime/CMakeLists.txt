add_library(runtime_mock OBJECT mock.c)
target_include_directories(runtime_mock PUBLIC ${PROJECT_SOURCE_DIR}/kernels/include)
add_library(runtime_fixture OBJECT fixture.c)
target_link_libraries(runtime_fixture PUBLIC runtime_mock bq_test_support Threads::Threads)

foreach(part problems plugins weights calls tables misses model kernels cpu)
    bq_add_test(runtime_${part} SOURCES test_${part}.c LIBRARIES runtime_fixture runtime_mock bq)
endforeach()
bq_add_test(runtime_checks SOURCES test_checks.c LIBRARIES bq_test_layers bq_test_support ARGUMENTS cpu)
add_test(NAME runtime_checks_gpu COMMAND test_runtime_checks cuda:0)
set_tests_properties(runtime_checks_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 600)
string(REPLACE "," "$<COMMA>" sanitizers "${BQ_SANITIZE}")
target_compile_definitions(test_runtime_cpu PRIVATE
    COMPILER="${CMAKE_C_COMPILER}" SANITIZE="-f$<IF:$<BOOL:${sanitizers}>,sanitize=${sanitizers},no-sanitize=all>")
if(BQ_HAVE_CUDA)
    bq_add_test(runtime_cuda_model SOURCES test_cuda_model.c LIBRARIES bq)
    bq_add_test(runtime_shipped_tables SOURCES test_shipped_tables.c
        LIBRARIES bq_tuner bq_test_support PkgConfig::JANSSON)
endif()

# BQ_DISPATCH_TABLE: this copy of table_sources.c takes the place of the static library's.
bq_compile_table_in(${CMAKE_CURRENT_SOURCE_DIR}/mock_table.h)
bq_add_test(runtime_compiled_table
    SOURCES test_compiled_table.c ${PROJECT_SOURCE_DIR}/kernels/runtime/table_sources.c
    LIBRARIES runtime_fixture runtime_mock bq_static PkgConfig::JANSSON)
target_include_directories(test_runtime_compiled_table PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
target_compile_definitions(test_runtime_compiled_table PRIVATE BQ_VERSION="${PROJECT_VERSION}")

# Holds the example to the project's warnings and lint. runtime_cpu builds it as a user would.
add_library(example_dense OBJECT ${PROJECT_SOURCE_DIR}/examples/dense/dense.c)
target_include_directories(example_dense PRIVATE . ${PROJECT_SOURCE_DIR}/kernels/include)
target_compile_definitions(example_dense PRIVATE
    BQ_TABLE_HEADER="mock_table.h" BQ_TABLE_SYMBOL=bq_table_mock)

add_executable(bench_dispatch bench_dispatch.c)
target_link_libraries(bench_dispatch PRIVATE runtime_mock bq m)
