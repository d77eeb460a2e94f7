bq_add_tests(base cli LIBRARIES bq_test_run)
bq_add_tests(bench command LIBRARIES bq_test_run)
bq_add_tests(compare verdicts LIBRARIES bq_test_records)
bq_add_tests(convert weights files choices LIBRARIES bq_test_models)
bq_add_tests(daemon jobs periodic access limits LIBRARIES bq_test_daemon)
bq_add_tests(replay command LIBRARIES bq_tuner bq_test_support)
bq_add_tests(report page browser LIBRARIES bq_test_campaign)
bq_add_tests(slurm cluster LIBRARIES bq_test_run)

bq_add_tests(config meanings mistakes LIBRARIES bq_tuner bq_test_support)
if(NOT BQ_SANITIZE) # which reserves more addresses than any cap allows
    bq_add_tests(config limits LIBRARIES bq_test_support)
    target_include_directories(test_config_limits PRIVATE $<TARGET_PROPERTY:bq,INTERFACE_INCLUDE_DIRECTORIES>)
endif()

find_program(BQ_CXX_COMPILER NAMES c++ g++ clang++ REQUIRED)
bq_add_tests(export earlier LIBRARIES bq_test_run)
bq_add_tests(export agreement command LIBRARIES bq_test_records ${CMAKE_DL_LIBS})
bq_add_test(export_lookups SOURCES export/lookups.c LIBRARIES bq_test_layers bq_test_records
    ARGUMENTS cpu)
bq_add_run(export_lookups_gpu test_export_lookups cuda:0 LABELS gpu)
set_property(TARGET test_export_agreement test_export_command APPEND PROPERTY COMPILE_DEFINITIONS
    BQ_C_COMPILER="${CMAKE_C_COMPILER}" BQ_CXX_COMPILER="${BQ_CXX_COMPILER}")

bq_add_tests(model run engines totals LIBRARIES bq_test_models bq_test_run)
foreach(subject shapes published)
    bq_add_test(model_${subject} SOURCES model/${subject}.c model/problems.c
        LIBRARIES bq_test_models PkgConfig::JANSSON)
endforeach()

bq_add_tests(run command complaints faults kills shards study experts embedding gradients forms unproven
    sequences invariance
    LIBRARIES bq_test_run bq_test_models)
if(BQ_HAVE_CUDA)
    bq_add_tests(run quality LIBRARIES bq_test_run mirror)
    bq_add_test(run_learning SOURCES run/learning.c LIBRARIES bq_test_run mirror ARGUMENTS one_*)
    if(NOT BQ_SANITIZE) # the second seed takes much the same paths
        bq_add_run(run_learning_again test_run_learning another_*)
    endif()
    bq_add_test(run_blackwell SOURCES run/blackwell.c LIBRARIES bq_test_run LABELS compile)
endif()
if(BQ_HAVE_CUDA AND BQ_HIP)
    bq_add_test(run_hip SOURCES run/hip.c LIBRARIES bq_test_run LABELS compile)
    add_dependencies(test_run_hip emulated_rocm)
endif()

bq_add_tests(worker worker compilers experts placement LIBRARIES bq_test_run)
target_link_options(test_worker_placement PRIVATE
    LINKER:--wrap=hwloc_get_cpubind,--wrap=hwloc_set_cpubind)
