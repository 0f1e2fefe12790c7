# Finds cuda.h and nccl.h. Weir needs only the headers: it loads both libraries at run time.
set(cuda_hints ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda)
find_path(WEIR_CUDA_INCLUDE_DIR cuda.h HINTS ${cuda_hints} PATH_SUFFIXES include REQUIRED)
find_path(WEIR_NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_HOME ${cuda_hints} PATH_SUFFIXES include REQUIRED)
add_library(weir_cuda_headers INTERFACE)
target_include_directories(weir_cuda_headers SYSTEM INTERFACE ${WEIR_CUDA_INCLUDE_DIR} ${WEIR_NCCL_INCLUDE_DIR})
