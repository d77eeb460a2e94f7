find_program(BQ_CXX_COMPILER NAMES c++ g++ clang++ REQUIRED)
foreach(subject agreement command)
    bq_add_test(export_${subject} SOURCES ${subject}.c LIBRARIES bq_test_records ${CMAKE_DL_LIBS})
    target_compile_definitions(test_export_${subject} PRIVATE
        BQ_C_COMPILER="${CMAKE_C_COMPILER}" BQ_CXX_COMPILER="${BQ_CXX_COMPILER}")
endforeach()
bq_add_test(export_earlier SOURCES earlier.c LIBRARIES bq_test_run)
