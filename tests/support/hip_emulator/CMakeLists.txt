# One library under the names of ROCm's, in a folder that only these tests search.
set(rocm ${PROJECT_BINARY_DIR}/emulated_rocm)
set(borrowed device.c modules.c streams.c threads.c)
list(TRANSFORM borrowed PREPEND ${PROJECT_SOURCE_DIR}/tests/support/cuda_emulator/)

add_library(emulated_rocm SHARED hiprtc.c matrix.c rocblas.c runtime.c ${borrowed})
set_target_properties(emulated_rocm PROPERTIES
    OUTPUT_NAME amdhip64 SOVERSION 7 LIBRARY_OUTPUT_DIRECTORY ${rocm}/lib
    BUILD_RPATH_USE_ORIGIN OFF)
target_include_directories(emulated_rocm PRIVATE
    ${PROJECT_SOURCE_DIR}/kernels ${PROJECT_SOURCE_DIR}/tests/support/cuda_emulator)
target_include_directories(emulated_rocm SYSTEM PRIVATE ${BQ_CUDA_INCLUDE_DIR})
target_compile_options(emulated_rocm PRIVATE -O3 -fno-trapping-math)
target_compile_definitions(emulated_rocm PRIVATE
    COMPILER="${CMAKE_CURRENT_SOURCE_DIR}/compile" RUNTIME_FILE="$<TARGET_FILE:emulated_rocm>")
target_link_libraries(emulated_rocm PRIVATE bq ptx_interpreter Threads::Threads ${CMAKE_DL_LIBS})

file(MAKE_DIRECTORY ${rocm}/lib/kernels ${rocm}/lib/rocblas/library)
foreach(name libhiprtc.so.7 libamd_comgr.so.3 librocblas.so.5)
    file(CREATE_LINK libamdhip64.so.7 ${rocm}/lib/${name} SYMBOLIC)
endforeach()
foreach(target gfx90a gfx942 gfx950 gfx1100 gfx1151 gfx1201)
    file(TOUCH ${rocm}/lib/rocblas/library/TensileLibrary_lazy_${target}.dat)
endforeach()
