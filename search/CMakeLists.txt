add_library(bq_search STATIC features.c gp.c regression.c search.c stats.c thresholds.c)
target_include_directories(bq_search PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(bq_search PUBLIC m)
# Its loops must vectorise, and round alike on every processor so that a seed means one run.
target_compile_options(bq_search PRIVATE
    $<$<NOT:$<CONFIG:Debug>>:-O3> -fno-math-errno -fno-trapping-math -ffp-contract=off)
