/* An exported header, compiled as a user's program would, and loaded. */
#ifndef BQ_TESTS_EXPORT_COMPILE_H
#define BQ_TESTS_EXPORT_COMPILE_H

#include <dlfcn.h>

#include "tests/support/records.h"

#define STRICTLY "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I", includes

/* The table lasts until dlclose(*library). */
static inline const bq_table *compile_table(const char *header, const char *symbol, void **library)
{
    static const char includes[] = BQ_SOURCE_DIR "/kernels/include";
    file_write("user.c", text_format("#include \"%s\"\n#include \"%s\"\n#include <bq.h>\n"
                                     "const bq_table *table = &%s;\n",
                                     header, header, symbol));
    expect_exit(RUN(BQ_C_COMPILER, "-std=c99", STRICTLY, "-c", "-x", "c", header, "-o", "alone.o"),
                0);
    expect_exit(RUN(BQ_CXX_COMPILER, "-std=c++11", STRICTLY, "-c", "-x", "c++", "user.c"), 0);
    expect_exit(
        RUN(BQ_C_COMPILER, "-std=c11", STRICTLY, "-shared", "-fPIC", "user.c", "-o", "user.so"), 0);
    *library = dlopen("./user.so", RTLD_NOW);
    assert_non_null(*library);
    return *(const bq_table **)dlsym(*library, "table");
}

#endif
