add_library(bq_test_records STATIC records.c)
target_link_libraries(bq_test_records PUBLIC bq_tuner bq_test_support)

foreach(subject views staleness faults migrations query)
    bq_add_test(db_${subject} SOURCES ${subject}.c LIBRARIES bq_test_records)
endforeach()
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
target_link_libraries(test_db_faults PRIVATE PkgConfig::SQLITE)
target_link_libraries(test_db_migrations PRIVATE PkgConfig::SQLITE)

add_executable(bench_database benchmark.c)
target_link_libraries(bench_database PRIVATE bq_test_records)
