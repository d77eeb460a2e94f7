add_library(search_test_landscape STATIC landscape.c)
target_link_libraries(search_test_landscape PUBLIC bq_search)
bq_add_tests(. regression strategies stats thresholds LIBRARIES search_test_landscape bq_tuner bq_test_support)
