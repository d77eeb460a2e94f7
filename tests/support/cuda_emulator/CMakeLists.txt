# Mocks of NVIDIA's libraries, under their names, in a folder that only these tests search.
set(folder ${PROJECT_BINARY_DIR}/emulator)

function(bq_add_mock name)
    add_library(emulated_${name} SHARED ${ARGN})
    set_target_properties(emulated_${name} PROPERTIES OUTPUT_NAME ${name}
        LIBRARY_OUTPUT_DIRECTORY ${folder} SOVERSION 13)
    target_include_directories(emulated_${name} SYSTEM PRIVATE ${BQ_CUDA_INCLUDE_DIR})
    target_compile_options(emulated_${name} PRIVATE -O3)
endfunction()

bq_add_mock(cuda copies.c device.c modules.c streams.c tensor.c threads.c)
# Tests link to it from other folders, where it must still find the interpreter.
set_target_properties(emulated_cuda PROPERTIES SOVERSION 1 BUILD_RPATH_USE_ORIGIN OFF)
target_link_libraries(emulated_cuda PUBLIC bq PRIVATE ptx_interpreter Threads::Threads ${CMAKE_DL_LIBS})

bq_add_mock(cublasLt cublaslt.c)
target_link_libraries(emulated_cublasLt PRIVATE emulated_cuda)

# In folders of their own: NVML before some functions replaced others, and after.
foreach(age earlier later)
    bq_add_mock(${age}_nvml nvml.c)
    set_target_properties(emulated_${age}_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
        LIBRARY_OUTPUT_DIRECTORY ${folder}/${age})
endforeach()
target_compile_definitions(emulated_later_nvml PRIVATE LATER)

find_library(BQ_NVRTC_LIBRARY nvrtc REQUIRED HINTS ${BQ_CUDA_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)
add_executable(compile_ptx compile_ptx.c)
target_include_directories(compile_ptx SYSTEM PRIVATE ${BQ_CUDA_INCLUDE_DIR})
target_link_libraries(compile_ptx PRIVATE ${BQ_NVRTC_LIBRARY})
set_target_properties(compile_ptx PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(compile_ptx PRIVATE CUDA_INCLUDE_DIR="${BQ_CUDA_INCLUDE_DIR}")
target_compile_options(compile_ptx PRIVATE -fno-sanitize=all)
target_link_options(compile_ptx PRIVATE -fno-sanitize=all)

bq_add_mock(nvrtc nvrtc.c)
add_dependencies(emulated_nvrtc compile_ptx)
add_dependencies(ptx_interpreter compile_ptx) # for one of its witnesses
target_compile_definitions(emulated_nvrtc PRIVATE EMULATOR_DIR="${CMAKE_CURRENT_SOURCE_DIR}"
    KERNELS_DIR="${PROJECT_SOURCE_DIR}/kernels" DRIVER_FILE="$<TARGET_FILE:emulated_cuda>"
    PTX_COMPILER="$<TARGET_FILE:compile_ptx>")
