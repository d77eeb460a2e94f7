add_test(NAME design_imports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/planted.sh)
add_test(NAME design_code_hashes
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/code_hashes.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
add_test(NAME design_symbols COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/symbols.sh $<TARGET_FILE:bqtune>
    $<TARGET_FILE:bq> $<TARGET_FILE:bq_checkpoint>)

# These copies of libbq's files, each with a row more, take the place of the static library's.
function(bq_copy_edited file edit)
    get_filename_component(name ${file} NAME)
    add_custom_command(OUTPUT ${name} DEPENDS ${PROJECT_SOURCE_DIR}/kernels/${file} VERBATIM
        COMMAND sed "${edit}" ${PROJECT_SOURCE_DIR}/kernels/${file} > ${name})
endfunction()
bq_copy_edited(include/bq_base.h "/struct bq_problem/,/^}/ s/ reserved\\[/ added, reserved[-1 + /")
bq_copy_edited(ops/fields.c "s/{ MEMBER(scaling/{ MEMBER(added, NAME), bq_gating_name, .amend = add }, &/; \
    s/^static const bq_field fields/static void add(const bq_problem *p, bq_answer *a) { a->value += p->added; } &/")
bq_copy_edited(format/formats.c
    "s/EACH_GROUP(2)/{ 63, \"added_format\", \\&e2m1, { 4, BQ_SCALE_F32, 1, 128, 128 }, false, true }, &/")
bq_add_test(design_rows SOURCES rows.c ${CMAKE_CURRENT_BINARY_DIR}/bq_base.h fields.c formats.c
    ${PROJECT_SOURCE_DIR}/kernels/ops/problem.c LIBRARIES bq_static PkgConfig::JANSSON)
target_include_directories(test_design_rows PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
target_compile_options(test_design_rows PRIVATE -include ${CMAKE_CURRENT_BINARY_DIR}/bq_base.h)
