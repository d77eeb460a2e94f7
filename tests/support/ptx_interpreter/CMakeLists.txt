# Whole suites run on it, so it is built for this CPU, and is fast in a sanitized build too.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ptx_interpreter SHARED ${sources})
set_target_properties(ptx_interpreter PROPERTIES C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(ptx_interpreter PRIVATE -O3 -march=native -fno-sanitize=all
    -fno-strict-aliasing -fwrapv -fno-math-errno -fno-trapping-math -ffp-contract=fast
    -Wno-missing-field-initializers -Wno-psabi)
target_link_libraries(ptx_interpreter PRIVATE m)
