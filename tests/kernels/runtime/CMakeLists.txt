add_library(runtime_fixture OBJECT fixture.c)
target_link_libraries(runtime_fixture PUBLIC runtime_mock bq_test_support Threads::Threads)

bq_add_tests(. problems plugins weights calls tables misses model orders kernels cpu
    LIBRARIES runtime_fixture runtime_mock bq)
bq_add_tests(. refusals fusion LIBRARIES bq_test_layers bq_test_plugins)
bq_add_test(runtime_checks SOURCES checks.c LIBRARIES bq_test_layers bq_test_support ARGUMENTS cpu)
bq_add_run(runtime_checks_gpu test_runtime_checks cuda:0 LABELS gpu)
bq_add_emulated_test(runtime_checks_sm80 sm_80 runtime_checks --small cuda:0)
string(REPLACE "," "$<COMMA>" sanitizers "${BQ_SANITIZE}")
target_compile_definitions(test_runtime_cpu PRIVATE
    COMPILER="${CMAKE_C_COMPILER}" SANITIZE="-f$<IF:$<BOOL:${sanitizers}>,sanitize=${sanitizers},no-sanitize=all>")
if(BQ_HAVE_CUDA)
    bq_add_tests(. cuda_model LIBRARIES bq)
    bq_add_tests(. fits LIBRARIES bq bq_test_support m)
    bq_add_tests(. shipped_tables shipped_configs LIBRARIES bq_tuner bq_test_support PkgConfig::JANSSON)
endif()

# `./dev threads` builds this test alone, with ThreadSanitizer. bq_test_support would bring the tuner.
bq_add_test(threads SOURCES threads.c ${PROJECT_SOURCE_DIR}/tests/support/support.c
    LIBRARIES bq_test_layers runtime_mock Threads::Threads)
target_compile_definitions(test_threads PRIVATE BQ_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# BQ_DISPATCH_TABLE: this copy of table_sources.c takes the place of the static library's.
set(backends ${PROJECT_SOURCE_DIR}/tests/support/backends)
bq_compile_table_in(${backends}/mock_table.h)
bq_add_test(runtime_compiled_table
    SOURCES compiled_table.c ${PROJECT_SOURCE_DIR}/kernels/runtime/table_sources.c
    LIBRARIES runtime_fixture runtime_mock bq_static PkgConfig::JANSSON)
target_include_directories(test_runtime_compiled_table PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
target_compile_definitions(test_runtime_compiled_table PRIVATE BQ_VERSION="${PROJECT_VERSION}")

# Tests build the examples as a user would. This target holds them to the project's warnings and lint.
add_library(examples OBJECT
    ${PROJECT_SOURCE_DIR}/examples/dense/dense.c ${PROJECT_SOURCE_DIR}/examples/plugin/strips.c)
target_include_directories(examples PRIVATE ${backends} ${PROJECT_SOURCE_DIR}/kernels/include)
target_compile_definitions(examples PRIVATE
    BQ_TABLE_HEADER="mock_table.h" BQ_TABLE_SYMBOL=bq_table_mock)
target_compile_options(examples PRIVATE -Wunused-parameter)

bq_add_tests(. plugin_example LIBRARIES bq_test_support)
target_compile_definitions(test_runtime_plugin_example PRIVATE BQ_COMPILER="${CMAKE_C_COMPILER}")
add_dependencies(test_runtime_plugin_example test_conformance)
