# bq_add_helper(NAME SOURCES ... LIBRARIES ...) makes bq_test_NAME, whose header is NAME.h.
function(bq_add_helper name)
    cmake_parse_arguments(PARSE_ARGV 1 helper "" "" "SOURCES;LIBRARIES")
    add_library(bq_test_${name} STATIC ${helper_SOURCES})
    target_link_libraries(bq_test_${name} PUBLIC ${helper_LIBRARIES} PkgConfig::CMOCKA m)
endfunction()

bq_add_helper(support SOURCES support.c)
target_compile_definitions(bq_test_support PUBLIC
    BQ_SOURCE_DIR="${PROJECT_SOURCE_DIR}" BQ_BINARY_DIR="${PROJECT_BINARY_DIR}"
    BQ_PROGRAM="${PROJECT_BINARY_DIR}/bqtune")
add_dependencies(bq_test_support bqtune)

bq_add_helper(layers SOURCES calls.c draws.c layers.c operands.c scratch.c LIBRARIES bq)
bq_add_helper(models SOURCES models.c samples.c LIBRARIES bq_checkpoint bq_test_support)
bq_add_helper(records SOURCES records.c LIBRARIES bq_tuner bq_test_support)
bq_add_helper(campaign SOURCES campaign.c LIBRARIES bq_test_records)
bq_add_helper(run SOURCES run.c LIBRARIES bq_tuner bq_test_support bq_test_plugins PkgConfig::SQLITE)
bq_add_helper(daemon SOURCES daemon.c LIBRARIES bq_test_run)

add_library(runtime_mock OBJECT backends/mock.c)
target_include_directories(runtime_mock PUBLIC $<TARGET_PROPERTY:bq,INTERFACE_INCLUDE_DIRECTORIES>)

# Plug-ins are built into the top build folder. Link bq_test_plugins to have them built.
add_library(bq_test_plugins INTERFACE)
target_compile_definitions(bq_test_plugins INTERFACE
    BQ_FAKE_PLUGIN="${PROJECT_BINARY_DIR}/libfake.so"
    BQ_PLANTED_PLUGIN="${PROJECT_BINARY_DIR}/libplanted.so")
function(bq_add_plugin name)
    add_library(${name} MODULE ${ARGN})
    target_link_libraries(${name} PRIVATE bq m)
    add_dependencies(bq_test_plugins ${name})
endfunction()

bq_add_plugin(fake backends/fake_driver.c backends/fake_families.c backends/faults.c)
bq_add_plugin(planted plugins/planted.c backends/faults.c)
set_target_properties(fake planted PROPERTIES C_VISIBILITY_PRESET hidden)
foreach(name planted_cuda planted_embedding planted_experts planted_gradient planted_openmp
        conformance_planted)
    bq_add_plugin(${name} plugins/${name}.c)
endforeach()
target_link_libraries(planted_openmp PRIVATE -Wl,--no-as-needed -l:libgomp.so.1)
configure_file(plugins/planted_cuda.yaml ${PROJECT_BINARY_DIR} COPYONLY)

add_subdirectory(ptx_interpreter)

if(BQ_HAVE_CUDA)
    # The simulated H100 borrows the CUDA families.
    add_library(mirror SHARED
        backends/mirror_driver.c backends/mirror_families.c backends/mirror_score.c)
    target_link_libraries(mirror PUBLIC bq m)
    configure_file(backends/mirror.yaml ${PROJECT_BINARY_DIR} COPYONLY)

    add_subdirectory(cuda_emulator)
    if(BQ_HIP)
        add_subdirectory(hip_emulator) # which is built on CUDA's
    endif()
endif()
