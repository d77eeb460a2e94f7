# libbq_torch: PyTorch's operators, for the Python package alone. It needs no PyTorch to build.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(bq_torch MODULE ${sources} ../base/library.c)
set_target_properties(bq_torch PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(bq_torch PRIVATE ..)
target_compile_options(bq_torch PRIVATE -fexceptions) # PyTorch throws its errors through these frames
target_link_libraries(bq_torch PRIVATE bq Threads::Threads ${CMAKE_DL_LIBS})
