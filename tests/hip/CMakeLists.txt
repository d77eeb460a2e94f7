if(NOT BQ_HIP)
    return()
endif()

bq_add_test(hip_host SOURCES host.c LIBRARIES bq_static bq_test_support)
bq_add_test(hip_compile SOURCES compile.c LIBRARIES bq_static bq_test_support LABELS compile)
foreach(target test_hip_host test_hip_compile)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
endforeach()

foreach(cases floats gather)
    bq_add_test(${cases} SOURCES ${cases}.c main.c LIBRARIES bq_test_layers ARGUMENTS hip:0 LABELS gpu)
endforeach()
foreach(suite conformance experts_conformance operations quantized_conformance)
    add_test(NAME hip_gpu_${suite} COMMAND test_${suite} hip:0)
    set_tests_properties(hip_gpu_${suite} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 1800)
endforeach()

# The emulator is built on CUDA's.
if(NOT BQ_HAVE_CUDA)
    return()
endif()
add_subdirectory(emulator)

bq_add_test(hip_tuning SOURCES tuning.c LIBRARIES bq_test_run LABELS compile)
add_dependencies(test_hip_tuning emulated_rocm)

# bq_add_emulated_hip_test(NAME TARGET SUITE ARGUMENT... [CONFIGURATIONS ...])
function(bq_add_emulated_hip_test name target suite)
    add_test(NAME ${name}_${target}_${suite} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/emulate
        ${PROJECT_BINARY_DIR} ${target} $<TARGET_FILE:test_${suite}> ${ARGN})
    set_tests_properties(${name}_${target}_${suite} PROPERTIES LABELS compile TIMEOUT 3600)
endfunction()

bq_add_emulated_hip_test(hip gfx942 conformance --small --kernels 8 hip:1 hip_matrix hip_dequant)
bq_add_emulated_hip_test(hip gfx1151 conformance --small --kernels 6 hip:1 hip_matrix hip_plain)
bq_add_emulated_hip_test(hip gfx942 experts_conformance --small --only "moe nvfp4" hip:1)
bq_add_emulated_hip_test(hip_f16 gfx942 experts_conformance --small --only "beyond f16" hip:1)
bq_add_emulated_hip_test(hip gfx1151 experts_conformance --small --only grouped hip:1)
bq_add_emulated_hip_test(hip gfx942 gather hip:1)
bq_add_emulated_hip_test(hip gfx1151 gather hip:1)
bq_add_emulated_hip_test(hip gfx942 floats hip:1)
bq_add_emulated_hip_test(hip gfx1151 floats hip:1)

# The long sweep, with each generation's instructions: ctest -C sweep -R sweep
add_test(NAME sweep_hip_compile COMMAND test_hip_compile --all CONFIGURATIONS sweep)
set_tests_properties(sweep_hip_compile PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 7200)
foreach(target gfx90a gfx942 gfx950 gfx1151 gfx1201)
    bq_add_emulated_hip_test(sweep ${target} conformance --small --kernels 60 hip:1 CONFIGURATIONS sweep)
    bq_add_emulated_hip_test(sweep ${target} experts_conformance --small hip:1 CONFIGURATIONS sweep)
    bq_add_emulated_hip_test(sweep ${target} operations hip:1 --few CONFIGURATIONS sweep)
    bq_add_emulated_hip_test(sweep ${target} quantized_conformance hip:1 CONFIGURATIONS sweep)
    bq_add_emulated_hip_test(sweep ${target} floats hip:1 CONFIGURATIONS sweep)
endforeach()
