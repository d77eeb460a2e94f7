# libbq, shared and static, from one set of objects. Each folder adds its own sources.
add_library(bq_objects OBJECT)
set_target_properties(bq_objects PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(bq_objects PUBLIC include private PRIVATE . gpu cuda cuda/sm90 ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(bq_objects PRIVATE BQ_VERSION="${PROJECT_VERSION}")
target_link_libraries(bq_objects PRIVATE PkgConfig::JANSSON)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS base/*.c format/*.c ops/*.c runtime/*.c cpu/*.c)
target_sources(bq_objects PRIVATE ${sources})
set_source_files_properties(cpu/bf16/family.c PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
set_source_files_properties(format/search.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
set_source_files_properties(format/quantize.c format/numbers.c format/tensor.c format/integers.c
    PROPERTIES COMPILE_OPTIONS -O3)

# With code_hashes.h, a file's BQ_CODE digests all that its folder compiles, for bq_family.code.
file(GLOB_RECURSE hashed CONFIGURE_DEPENDS format/* ops/epilogue.h cpu/* gpu/* cuda/* hip/*)
foreach(path IN LISTS hashed)
    get_filename_component(folder ${path} DIRECTORY)
    file(RELATIVE_PATH folder ${CMAKE_CURRENT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${folder} folder)
    set_property(SOURCE ${path} APPEND PROPERTY COMPILE_DEFINITIONS BQ_CODE=BQ_CODE_${folder})
endforeach()
string(TOUPPER ${CMAKE_BUILD_TYPE} type)
separate_arguments(host_options UNIX_COMMAND "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${type}}")
list(FILTER host_options INCLUDE REGEX "^-([Om]|f[^=]*$)") # those that shape code, and hold no path
list(JOIN host_options " " host_options)
add_custom_command(OUTPUT code_hashes.h
    COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} "-DFILES=${hashed}"
            "-DHOST_OPTIONS=${host_options} ${BQ_SANITIZE}" -DOUTPUT=code_hashes.h
            -P ${PROJECT_SOURCE_DIR}/cmake/code_hashes.cmake
    DEPENDS ${hashed} ${PROJECT_SOURCE_DIR}/cmake/code_hashes.cmake VERBATIM)
target_sources(bq_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/code_hashes.h)

# The cost models' constants for each target, as `bqtune fit` writes them.
file(GLOB constants CONFIGURE_DEPENDS runtime/constants/*.json)
add_custom_command(OUTPUT constants_files.h
    COMMAND ${CMAKE_COMMAND} "-DFILES=${constants}" -DOUTPUT=constants_files.h
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${constants} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake VERBATIM)
target_sources(bq_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/constants_files.h)

# A GPU's back end is gpu/ and its own folder. It needs nothing of its vendor's to build.
foreach(backend cuda hip)
    string(TOUPPER ${backend} name)
    option(BQ_${name} "Build the ${name} back end" ON)
    if(NOT BQ_${name})
        continue()
    endif()
    file(GLOB_RECURSE host CONFIGURE_DEPENDS gpu/*.c ${backend}/*.c)
    file(GLOB_RECURSE device CONFIGURE_DEPENDS gpu/*.cu gpu/*.cuh gpu/arguments.h
        ${backend}/*.cu ${backend}/*.cuh ${backend}/arguments.h)
    add_custom_command(OUTPUT ${backend}_files.h
        COMMAND ${CMAKE_COMMAND} "-DFILES=${device}" -DOUTPUT=${backend}_files.h
                -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
        DEPENDS ${device} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake VERBATIM)
    target_sources(bq_objects PRIVATE ${host} ${CMAKE_CURRENT_BINARY_DIR}/${backend}_files.h)
    target_compile_definitions(bq_objects PRIVATE BQ_HAVE_${name})
endforeach()

add_library(bq SHARED $<TARGET_OBJECTS:bq_objects>)
add_library(bq_static STATIC $<TARGET_OBJECTS:bq_objects>)
set_target_properties(bq PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(bq_static PROPERTIES OUTPUT_NAME bq ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(library bq bq_static)
    target_include_directories(${library} PUBLIC
        "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include;${CMAKE_CURRENT_SOURCE_DIR}/private>")
    target_link_libraries(${library} PRIVATE PkgConfig::JANSSON Threads::Threads m ${CMAKE_DL_LIBS})
endforeach()

# What private/ declares is for the tuner of the same release, and its symbols' version says so.
file(GLOB private_headers CONFIGURE_DEPENDS private/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${private_headers})
foreach(header IN LISTS private_headers)
    file(READ ${header} text)
    string(REGEX MATCHALL "BQ_API [^(]*\\(" declarations "${text}")
    list(TRANSFORM declarations REPLACE ".*[ *](bq_[a-z0-9_]+)\\($" "\\1")
    list(APPEND private_symbols ${declarations})
endforeach()
set(versions ${CMAKE_CURRENT_BINARY_DIR}/versions.map)
file(CONFIGURE OUTPUT ${versions} CONTENT "BQ_PRIVATE { ${private_symbols}; };")
target_link_options(bq PRIVATE LINKER:--version-script=${versions})
set_property(TARGET bq APPEND PROPERTY LINK_DEPENDS ${versions})

# Every context starts with the tables that this header defines.
set(BQ_DISPATCH_TABLE "" CACHE FILEPATH "A header from bqtune export to compile into libbq")
include(${PROJECT_SOURCE_DIR}/cmake/dispatch_table.cmake)
if(BQ_DISPATCH_TABLE)
    bq_compile_table_in(${BQ_DISPATCH_TABLE})
endif()

add_subdirectory(checkpoint)
add_subdirectory(torch)
