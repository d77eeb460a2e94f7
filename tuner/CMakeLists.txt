# The bqtune program. All but main.c is a library, so that tests can link it. It uses the shared
# libbq, whose registry plug-ins must share.
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.1)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)

file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX "/daemon/[^/]*$")
set(page ${CMAKE_CURRENT_SOURCE_DIR}/report/page.css ${CMAKE_CURRENT_SOURCE_DIR}/report/page.js)
add_custom_command(OUTPUT report_files.h
    COMMAND ${CMAKE_COMMAND} "-DFILES=${page}"
            -DOUTPUT=report_files.h -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${page} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake VERBATIM)
add_library(bq_tuner STATIC ${sources} report_files.h)
target_include_directories(bq_tuner PUBLIC ${PROJECT_SOURCE_DIR} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(bq_tuner PUBLIC bq bq_checkpoint $<TARGET_NAME_IF_EXISTS:bq_search>
    $<TARGET_NAME_IF_EXISTS:bq_db> PkgConfig::HWLOC PkgConfig::JANSSON PkgConfig::YAML
    Threads::Threads m)
set_source_files_properties(convert/pieces.c PROPERTIES COMPILE_OPTIONS -O3)

add_executable(bqtune main.c)
target_link_libraries(bqtune PRIVATE bq_tuner)
target_compile_definitions(bqtune PRIVATE BQTUNE_VERSION="${PROJECT_VERSION}")

add_subdirectory(daemon)
add_dependencies(bqtune bqtune-daemon)
