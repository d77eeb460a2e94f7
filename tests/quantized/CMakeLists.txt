bq_add_test(quantized_conformance SOURCES conformance.c LIBRARIES bq_test_layers ARGUMENTS cpu)
bq_add_test(quantized_meanings SOURCES meanings.c LIBRARIES bq_test_layers)
if(NOT BQ_HAVE_CUDA)
    return()
endif()

add_executable(test_quantizer quantizer.c)
target_include_directories(test_quantizer PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(test_quantizer PRIVATE bq_static PkgConfig::CMOCKA m)
add_executable(test_fp8_tiles tiles.c)
target_include_directories(test_fp8_tiles PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(test_fp8_tiles PRIVATE bq_test_layers)

# add_device_tests(NAME ARCH...) runs test_NAME on a card, and with --few on each emulated one.
function(add_device_tests name)
    add_test(NAME ${name}_gpu COMMAND test_${name} cuda:0)
    set_tests_properties(${name}_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 600)
    foreach(arch IN LISTS ARGN)
        set(cache ${PROJECT_BINARY_DIR}/emulator/${name}_sm${arch})
        add_test(NAME ${name}_sm${arch} COMMAND sh -c "rm -rf \"$0\" && mkdir \"$0\" && exec \"$@\""
            ${cache} $<TARGET_FILE:test_${name}> cuda:0 --few)
        set_tests_properties(${name}_sm${arch} PROPERTIES LABELS compile ENVIRONMENT
            "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/emulator;EMULATED_ARCH=${arch};EMULATOR_MODULES=${cache};BQ_CACHE_DIR=${cache}")
    endforeach()
endfunction()

add_device_tests(quantizer 90)
add_device_tests(quantized_conformance 90 100)
add_device_tests(fp8_tiles 90)
