if(NOT BQ_HAVE_CUDA)
    return()
endif()

bq_add_test(cuda_compile SOURCES compile.c LIBRARIES bq_static Threads::Threads LABELS compile)
add_executable(bench_launch bench_launch.c)
target_link_libraries(bench_launch PRIVATE bq_static)
add_executable(bench_cliffs bench_cliffs.c)
target_link_libraries(bench_cliffs PRIVATE bq m)
foreach(target test_cuda_compile bench_launch)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
endforeach()

function(bq_add_oldest_nvrtc_test version)
    add_test(NAME cuda_compile_${version} COMMAND test_cuda_compile
        ${PROJECT_BINARY_DIR}/nvrtc/${version}/nvidia/cuda_nvrtc/lib ${ARGN})
    set_tests_properties(cuda_compile_${version} PROPERTIES LABELS compile SKIP_RETURN_CODE 77)
endfunction()
bq_add_oldest_nvrtc_test(12.0 sm_80)
bq_add_oldest_nvrtc_test(12.1 sm_89 sm_90)
bq_add_oldest_nvrtc_test(12.8 sm_100 sm_120)

add_test(NAME cuda_abi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/abi.sh ${PROJECT_SOURCE_DIR} ${BQ_CUDA_INCLUDE_DIR})
set_tests_properties(cuda_abi PROPERTIES SKIP_RETURN_CODE 77)

bq_add_test(cuda_rooflines SOURCES rooflines.c LIBRARIES bq_static)
target_include_directories(test_cuda_rooflines PRIVATE ${PROJECT_SOURCE_DIR}/kernels)

add_subdirectory(emulator)

bq_add_test(cuda_libraries SOURCES libraries.c LIBRARIES bq bq_test_support)

bq_add_test(cuda_versions SOURCES versions.c LIBRARIES bq_test_layers ${CMAKE_DL_LIBS}
    ARGUMENTS cuda:0 LABELS gpu)
bq_add_emulated_test(cuda_versions_emulated 90 cuda_versions cuda:0)
bq_add_emulated_test(cuda_versions_old 90 cuda_versions cuda:0)
bq_add_emulated_test(cuda_versions_lacking 100 cuda_versions cuda:0)
set_property(TEST cuda_versions_old APPEND PROPERTY ENVIRONMENT EMULATED_CUBLASLT=120804)
set_property(TEST cuda_versions_lacking APPEND PROPERTY ENVIRONMENT EMULATED_NO_BLOCK_SCALES=1)
