# Finds cuda.h and nccl.h. Weir needs only the headers: it loads both libraries at run time.
# The scripts put NVIDIA's wheels in .deps/ only where the machine's own headers will not do, so those come first.
# A wheel's build takes them from its build requirements.
include(CheckCSourceCompiles)
include(CMakePushCheckState)

set(wheels ${PROJECT_SOURCE_DIR}/.deps/wheels/nvidia)
if(SKBUILD)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                  OUTPUT_VARIABLE wheels ERROR_QUIET)
endif()
foreach(root ${wheels})
  if(EXISTS ${root}/cu13/include/crt) # the wheels that PyTorch brings lack it
    list(APPEND cuda_wheels ${root}/cu13)
  endif()
  list(APPEND nccl_wheels ${root}/nccl)
endforeach()

set(cuda_hints ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda)
find_path(WEIR_CUDA_INCLUDE_DIR cuda.h HINTS ${cuda_wheels} ${cuda_hints} PATH_SUFFIXES include)
find_path(WEIR_NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_wheels} ENV NCCL_HOME ${cuda_hints} PATH_SUFFIXES include)

# nccl.h ends up including <nv/target>, which CUDA 13 moved under cccl/.
set(header_folders ${WEIR_CUDA_INCLUDE_DIR} ${WEIR_NCCL_INCLUDE_DIR})
if(NOT EXISTS ${WEIR_CUDA_INCLUDE_DIR}/nv/target AND EXISTS ${WEIR_CUDA_INCLUDE_DIR}/cccl)
  list(APPEND header_folders ${WEIR_CUDA_INCLUDE_DIR}/cccl)
endif()

if(NOT WEIR_HEADERS_USABLE)
  unset(WEIR_HEADERS_USABLE CACHE)
endif()
if(WEIR_CUDA_INCLUDE_DIR AND WEIR_NCCL_INCLUDE_DIR)
  cmake_push_check_state(RESET)
  set(CMAKE_REQUIRED_INCLUDES ${header_folders})
  check_c_source_compiles([[
    #include <cudaTypedefs.h>
    #include <nccl.h>
    _Static_assert(CUDA_VERSION >= 12000 && NCCL_VERSION_CODE >= 22400, "too old");
    int main(void) { return 0; }
  ]] WEIR_HEADERS_USABLE)
  cmake_pop_check_state()
endif()

if(NOT WEIR_HEADERS_USABLE)
  set(found "cuda.h: ${WEIR_CUDA_INCLUDE_DIR}; nccl.h: ${WEIR_NCCL_INCLUDE_DIR}")
  set(WEIR_HEADERS_USABLE OFF CACHE INTERNAL "scripts/setup.sh fetches the wheels when this is OFF")
  unset(WEIR_CUDA_INCLUDE_DIR CACHE)
  unset(WEIR_NCCL_INCLUDE_DIR CACHE)
  message(FATAL_ERROR "Weir needs the headers of CUDA 12.0 or later and of NCCL 2.24 or later (${found}). "
                      "Set CUDA_HOME and NCCL_HOME, or run scripts/demo, which fetches them into .deps/.")
endif()

message(STATUS "cuda.h is in ${WEIR_CUDA_INCLUDE_DIR}, and nccl.h in ${WEIR_NCCL_INCLUDE_DIR}")
add_library(weir_cuda_headers INTERFACE)
target_include_directories(weir_cuda_headers SYSTEM INTERFACE ${header_folders})
