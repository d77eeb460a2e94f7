add_test(NAME design_imports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/planted.sh)
add_test(NAME design_code_hashes
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/code_hashes.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
