bq_add_test(conformance
    SOURCES call.c data.c fixture.c lane.c main.c report.c sampling.c scenarios.c weights.c worker.c
    LIBRARIES bq Threads::Threads
    ARGUMENTS cpu)
bq_add_run(conformance_cuda test_conformance cuda:0 LABELS gpu)
bq_add_emulated_test(conformance_sm90 sm_90 conformance --small --kernels 20 cuda:0)
bq_add_emulated_test(conformance_sm80 sm_80 conformance --small --kernels 8 cuda:0 cuda_mma)

# The suite on a mock GPU: it passes the sound family, and names each planted fault.
set(on_mock test_conformance --plugin $<TARGET_FILE:conformance_planted> --small mock)
bq_add_run(conformance_mock ${on_mock} --kernels 12 mock_sound dispatch)
bq_add_run(conformance_planted ${CMAKE_COMMAND}
    -DSUITE=$<TARGET_FILE:test_conformance> -DPLUGIN=$<TARGET_FILE:conformance_planted>
    -P ${CMAKE_CURRENT_SOURCE_DIR}/planted.cmake)
set_tests_properties(conformance_mock conformance_planted PROPERTIES
    ENVIRONMENT BQ_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

function(bq_add_suite name folder)
    file(GLOB sources ${folder}/*.c)
    bq_add_test(${name} SOURCES ${sources} LIBRARIES bq_test_layers Threads::Threads ARGUMENTS cpu)
endfunction()
bq_add_suite(experts_conformance experts)
bq_add_suite(quantized_conformance quantized)
bq_add_suite(operations operations)
bq_add_suite(training training)

bq_add_run(experts_conformance_cuda test_experts_conformance --vast cuda:0 LABELS gpu)
bq_add_emulated_test(experts_conformance_sm90 sm_90 experts_conformance --small cuda:0)
foreach(suite quantized_conformance operations training)
    bq_add_run(${suite}_cuda test_${suite} cuda:0 LABELS gpu)
endforeach()
bq_add_emulated_test(operations_sm90 sm_90 operations cuda:0 --few)
bq_add_emulated_test(quantized_conformance_sm90 sm_90 quantized_conformance cuda:0 --few)
bq_add_emulated_test(quantized_conformance_sm100 sm_100 quantized_conformance cuda:0 --few)

if(NOT BQ_HIP)
    return()
endif()
foreach(cases floats gather)
    bq_add_test(${cases} SOURCES hip/${cases}.c hip/main.c LIBRARIES bq_test_layers
        ARGUMENTS hip:0 LABELS gpu)
endforeach()
foreach(suite conformance experts_conformance operations quantized_conformance)
    bq_add_run(hip_gpu_${suite} test_${suite} hip:0 LABELS gpu)
    set_tests_properties(hip_gpu_${suite} PROPERTIES TIMEOUT 1800)
endforeach()

if(NOT BQ_HAVE_CUDA)
    return()
endif()
function(bq_add_emulated_hip_test name target suite)
    bq_add_emulated_test(${name}_${target}_${suite} ${target} ${suite} ${ARGN})
    set_tests_properties(${name}_${target}_${suite} PROPERTIES TIMEOUT 3600)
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
foreach(target gfx90a gfx942 gfx950 gfx1151 gfx1201)
    bq_add_emulated_hip_test(sweep ${target} conformance --small --kernels 60 hip:1 CONFIGURATIONS sweep)
    bq_add_emulated_hip_test(sweep ${target} experts_conformance --small hip:1 CONFIGURATIONS sweep)
    bq_add_emulated_hip_test(sweep ${target} operations hip:1 --few CONFIGURATIONS sweep)
    bq_add_emulated_hip_test(sweep ${target} quantized_conformance hip:1 CONFIGURATIONS sweep)
    bq_add_emulated_hip_test(sweep ${target} floats hip:1 CONFIGURATIONS sweep)
endforeach()
