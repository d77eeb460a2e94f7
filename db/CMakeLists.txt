pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3>=3.35)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(bq_db STATIC ${sources})
target_include_directories(bq_db INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(bq_db PUBLIC PkgConfig::JANSSON PRIVATE PkgConfig::SQLITE Threads::Threads m)
