# Adds the CUDA back end to bq_objects. It needs nothing of NVIDIA's to build.
option(BQ_CUDA "Build the CUDA back end" ON)
if(NOT BQ_CUDA)
    return()
endif()

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS cuda/*.cu cuda/*.cuh cuda/*/arguments.h)
add_custom_command(OUTPUT cuda_files.h
    COMMAND ${CMAKE_COMMAND} "-DFILES=${embedded}" -DOUTPUT=cuda_files.h
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${embedded} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake VERBATIM)

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS cuda/*.c)
target_sources(bq_objects PRIVATE ${cuda_sources} ${CMAKE_CURRENT_BINARY_DIR}/cuda_files.h)
target_include_directories(bq_objects PRIVATE cuda)
target_compile_definitions(bq_objects PRIVATE BQ_HAVE_CUDA)
