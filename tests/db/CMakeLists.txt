bq_add_tests(. views staleness faults migrations query merge
    LIBRARIES bq_test_records PkgConfig::SQLITE)
