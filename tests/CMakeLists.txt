# Each folder below holds the tests of one part, and a CMakeLists.txt that calls bq_add_test.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# The CUDA back end's tests need a toolkit: the emulator is built on NVIDIA's own headers.
find_path(BQ_CUDA_INCLUDE_DIR cublasLt.h HINTS ENV CUDA_HOME ENV CUDA_PATH
          PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
set(BQ_HAVE_CUDA OFF)
if(BQ_CUDA AND EXISTS ${BQ_CUDA_INCLUDE_DIR}/nvrtc.h)
    set(BQ_HAVE_CUDA ON)
elseif(BQ_CUDA)
    message(NOTICE "No CUDA toolkit: leaving out the CUDA back end's tests")
endif()

# bq_add_test(NAME SOURCES ... [LIBRARIES ...] [ARGUMENTS ...] [LABELS ...]). Status 77 is a skip.
function(bq_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES;ARGUMENTS;LABELS")
    add_executable(test_${name} ${test_SOURCES})
    target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR})
    target_link_libraries(test_${name} PRIVATE ${test_LIBRARIES} PkgConfig::CMOCKA m)
    add_test(NAME ${name} COMMAND test_${name} ${test_ARGUMENTS})
    set_tests_properties(${name} PROPERTIES LABELS "${test_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part IN LISTS parts)
    get_filename_component(part ${part} DIRECTORY)
    add_subdirectory(${part})
endforeach()
