# The folders mirror the source's. support/ holds what tests share.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)

# The CUDA back end's tests need a toolkit: the emulator is built on NVIDIA's own headers.
find_path(BQ_CUDA_INCLUDE_DIR cublasLt.h HINTS ENV CUDA_HOME ENV CUDA_PATH
          PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
set(BQ_HAVE_CUDA OFF)
if(BQ_CUDA AND EXISTS ${BQ_CUDA_INCLUDE_DIR}/nvrtc.h)
    set(BQ_HAVE_CUDA ON)
elseif(BQ_CUDA)
    message(NOTICE "No CUDA toolkit: leaving out the CUDA back end's tests")
endif()

add_compile_options(-Wno-unused-parameter) # tests and mocks have the signatures that others set
include_directories(${PROJECT_SOURCE_DIR})

# bq_add_run(NAME COMMAND... [LABELS ...]) adds a test. Status 77 is a skip.
function(bq_add_run name)
    cmake_parse_arguments(PARSE_ARGV 1 run "" "" LABELS)
    add_test(NAME ${name} COMMAND ${run_UNPARSED_ARGUMENTS})
    set_tests_properties(${name} PROPERTIES LABELS "${run_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

# bq_add_test(NAME SOURCES ... [LIBRARIES ...] [ARGUMENTS ...] [LABELS ...]) builds test_NAME too.
function(bq_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES;ARGUMENTS;LABELS")
    add_executable(test_${name} ${test_SOURCES})
    target_link_libraries(test_${name} PRIVATE ${test_LIBRARIES} PkgConfig::CMOCKA m)
    bq_add_run(${name} test_${name} ${test_ARGUMENTS} LABELS ${test_LABELS})
endfunction()

# bq_add_tests(FOLDER SUBJECT... LIBRARIES ...) makes test_FOLDER_SUBJECT of each FOLDER/SUBJECT.c.
function(bq_add_tests folder)
    cmake_parse_arguments(PARSE_ARGV 1 tests "" "" LIBRARIES)
    get_filename_component(folder ${folder} ABSOLUTE)
    get_filename_component(part ${folder} NAME)
    foreach(subject IN LISTS tests_UNPARSED_ARGUMENTS)
        bq_add_test(${part}_${subject} SOURCES ${folder}/${subject}.c LIBRARIES ${tests_LIBRARIES})
    endforeach()
endfunction()

# bq_add_emulated_test(NAME TARGET PROGRAM ARGUMENT...) runs test_PROGRAM on sm_90, say, or gfx942.
function(bq_add_emulated_test name target program)
    if(BQ_HAVE_CUDA AND (BQ_HIP OR target MATCHES ^sm_))
        bq_add_run(${name} ${PROJECT_SOURCE_DIR}/tests/support/emulate ${PROJECT_BINARY_DIR} ${target}
            $<TARGET_FILE:test_${program}> ${ARGN} LABELS compile)
    endif()
endfunction()

file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt kernels/*/CMakeLists.txt)
foreach(part IN LISTS parts)
    get_filename_component(part ${part} DIRECTORY)
    add_subdirectory(${part})
endforeach()
