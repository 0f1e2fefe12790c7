# The kernels go into the program as text, for the driver to compile.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels.ptx)
file(READ kernels.ptx ptx_hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," ptx_bytes "${ptx_hex}")
file(CONFIGURE OUTPUT kernels.ptx.inc CONTENT "${ptx_bytes}\n")

# A program links this together with either form of the Weir library.
add_library(weir_machine OBJECT fault.c gpu.c gpu_start.c libraries.c simulator.c)
target_include_directories(weir_machine PUBLIC ${PROJECT_SOURCE_DIR}/include .. PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(weir_machine PRIVATE weir_cuda_headers ${CMAKE_DL_LIBS})

# For an NCCL that lies beside its header, outside the loader's path.
find_library(WEIR_NCCL_LIBRARY NAMES libnccl.so.2 nccl HINTS ${WEIR_NCCL_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)
if(WEIR_NCCL_LIBRARY)
  target_compile_definitions(weir_machine PRIVATE MACHINE_NCCL_PATH="${WEIR_NCCL_LIBRARY}")
endif()
