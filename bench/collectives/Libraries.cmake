# Finds the CUDA runtime and NCCL, for the programs that link them. Each one that is found becomes a target:
# weir_cudart or weir_nccl. They may lie beside their headers, on the loader's path or in the wheels
# that PyTorch brings, which have only the versioned names.
file(STRINGS ${WEIR_CUDA_INCLUDE_DIR}/cuda.h cuda_major REGEX "^#define CUDA_VERSION +[0-9]+")
string(REGEX REPLACE "[^0-9]*([0-9]+)[0-9][0-9][0-9].*" "\\1" cuda_major "${cuda_major}")

set(python python3)
if(DEFINED ENV{WEIR_PYTHON})
  set(python $ENV{WEIR_PYTHON})
endif()
execute_process(COMMAND ${python} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                OUTPUT_VARIABLE wheel_roots ERROR_QUIET)
set(last_resorts)
foreach(root ${wheel_roots})
  list(APPEND last_resorts ${root}/cu${cuda_major} ${root}/nccl ${root}/cuda_runtime)
endforeach()
execute_process(COMMAND /sbin/ldconfig -p OUTPUT_VARIABLE loader_cache ERROR_QUIET)
string(REGEX MATCHALL "/[^ \n]*/lib(cudart|nccl)\\.so" cached "${loader_cache}")
list(TRANSFORM cached REPLACE "/[^/]*$" "")
list(PREPEND last_resorts ${cached})

# A library that is found but does not link, such as one for another C library, must not break the build.
function(weir_find_cuda_library name version header function near)
  string(TOUPPER WEIR_LINKED_${name} prefix)
  get_filename_component(near ${near} REALPATH)
  set(places HINTS ${near}/.. ENV CUDA_HOME ENV CUDA_PATH ENV NCCL_HOME /usr/local/cuda
             PATHS ENV LD_LIBRARY_PATH ${last_resorts})
  find_library(${prefix}_LIBRARY NAMES lib${name}.so.${version} ${places} PATH_SUFFIXES lib64 lib)
  find_path(${prefix}_INCLUDE_DIR ${header} ${places} PATH_SUFFIXES include)
  if(NOT ${prefix}_LIBRARY OR NOT ${prefix}_INCLUDE_DIR)
    set(missing ${missing} "lib${name}.so.${version} with ${header}" PARENT_SCOPE)
    return()
  endif()

  get_target_property(folders weir_cuda_headers INTERFACE_INCLUDE_DIRECTORIES)
  set(CMAKE_REQUIRED_INCLUDES ${folders} ${${prefix}_INCLUDE_DIR})
  set(CMAKE_REQUIRED_LIBRARIES ${${prefix}_LIBRARY})
  if(NOT ${prefix}_USABLE)
    unset(${prefix}_USABLE CACHE)
  endif()
  check_c_source_compiles("#include <${header}>\nint main(void) { return !${function}; }" ${prefix}_USABLE)
  if(NOT ${prefix}_USABLE)
    set(missing ${missing} "a ${${prefix}_LIBRARY} that links" PARENT_SCOPE)
    return()
  endif()
  add_library(weir_${name} INTERFACE)
  target_include_directories(weir_${name} SYSTEM INTERFACE ${CMAKE_REQUIRED_INCLUDES})
  target_link_libraries(weir_${name} INTERFACE ${CMAKE_REQUIRED_LIBRARIES})
endfunction()

set(missing)
weir_find_cuda_library(cudart ${cuda_major} cuda_runtime_api.h "cudaGetErrorString(0)" ${WEIR_CUDA_INCLUDE_DIR})
weir_find_cuda_library(nccl 2 nccl.h "ncclGetErrorString(0)" ${WEIR_NCCL_INCLUDE_DIR})
list(JOIN missing ", " missing)
