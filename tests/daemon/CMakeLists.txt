add_library(bq_test_daemon STATIC harness.c)
target_link_libraries(bq_test_daemon PUBLIC bq_test_run)
foreach(subject jobs periodic access limits)
    bq_add_test(daemon_${subject} SOURCES ${subject}.c LIBRARIES bq_test_daemon)
endforeach()

pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
add_executable(bench_daemon benchmark.c)
target_link_libraries(bench_daemon PRIVATE bq_test_daemon bq_test_campaign PkgConfig::CURL)
