cmake_minimum_required(VERSION 3.22)

file(STRINGS include/weir/types.h version_lines REGEX "^#define WEIR_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
project(Weir VERSION ${version} LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The build type" FORCE)
endif()
option(WEIR_WERROR "Treat warnings as errors" OFF)
option(WEIR_ASSERTS "Check assertions at run time, and abort at a false one" OFF)
option(WEIR_EXTRAS "Build the examples, benchmarks and tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE WEIR_ASSERTS=$<BOOL:${WEIR_ASSERTS}>)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes
                    $<$<BOOL:${WEIR_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
include(cmake/CudaHeaders.cmake)
include(cmake/Sanitizers.cmake)

# Each layer adds its sources to weir_objects, and may use only the layers before it.
add_library(weir_objects OBJECT)
target_include_directories(weir_objects PRIVATE include .)
target_compile_options(weir_objects PRIVATE -fno-semantic-interposition ${coverage_flags})
foreach(layer base stats device sim streams alloc nccl_reg pools ipc debug record live api)
  add_subdirectory(${layer})
endforeach()

add_library(weir SHARED $<TARGET_OBJECTS:weir_objects>)
add_library(weir_static STATIC $<TARGET_OBJECTS:weir_objects>)
foreach(library weir weir_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
add_library(Weir::weir ALIAS weir)
add_library(Weir::static ALIAS weir_static)
set_target_properties(weir_static PROPERTIES OUTPUT_NAME weir EXPORT_NAME static)
set_target_properties(weir PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                      LINK_DEPENDS ${PROJECT_SOURCE_DIR}/api/weir.map)
# The default allocator outlives any dlclose, so the library must too.
target_link_options(weir PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/api/weir.map LINKER:-z,nodelete)

# The hot paths are chains of small functions across files, so the shared library is optimised as a whole. The
# static library keeps only the objects' ordinary code, which any compiler can link.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  target_compile_options(weir_objects PRIVATE "$<$<NOT:$<CONFIG:Debug>>:-O3;-flto;-ffat-lto-objects>")
  target_link_options(weir PRIVATE -flto=auto)
  add_custom_command(TARGET weir_static POST_BUILD
                     COMMAND ${CMAKE_OBJCOPY} -R .gnu.lto_* -R .gnu.debuglto_* $<TARGET_FILE:weir_static> VERBATIM)
endif()

add_subdirectory(shim)
add_subdirectory(tools)
add_subdirectory(python)
include(cmake/Install.cmake)

if(WEIR_EXTRAS)
  enable_testing()
  foreach(part examples bench/collectives tests)
    add_subdirectory(${part})
  endforeach()
endif()
