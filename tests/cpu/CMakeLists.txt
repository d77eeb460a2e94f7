# These reach below the public headers, so they link the static library.
foreach(subject pool families)
    bq_add_test(cpu_${subject} SOURCES ${subject}.c LIBRARIES bq_static)
    target_include_directories(test_cpu_${subject} PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
endforeach()

bq_add_test(cpu_placement SOURCES placement.c LIBRARIES bq_tuner bq_test_support)
target_link_options(test_cpu_placement PRIVATE
    LINKER:--wrap=hwloc_get_cpubind,--wrap=hwloc_set_cpubind)

add_library(planted_openmp MODULE planted_openmp.c)
target_link_libraries(planted_openmp PRIVATE bq -Wl,--no-as-needed -l:libgomp.so.1)
bq_add_test(cpu_openmp SOURCES openmp.c LIBRARIES bq bq_test_support ${CMAKE_DL_LIBS})
add_dependencies(test_cpu_openmp planted_openmp)

# With llama.cpp's prefix in BQ_LLAMA_DIR, the benchmark times that too.
set(BQ_LLAMA_DIR "" CACHE PATH "Where llama.cpp is installed, as a peer for bench_cpu")
add_executable(bench_cpu bench.c)
target_include_directories(bench_cpu PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(bench_cpu PRIVATE bq_static m ${CMAKE_DL_LIBS})
if(BQ_LLAMA_DIR)
    target_sources(bench_cpu PRIVATE bench_llama.c)
    target_compile_definitions(bench_cpu PRIVATE BQ_HAVE_GGML)
    target_include_directories(bench_cpu SYSTEM PRIVATE ${BQ_LLAMA_DIR}/include)
    target_link_libraries(bench_cpu PRIVATE
        ${BQ_LLAMA_DIR}/lib/libggml-cpu.so ${BQ_LLAMA_DIR}/lib/libggml-base.so)
endif()
