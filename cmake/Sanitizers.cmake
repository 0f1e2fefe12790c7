# The instrumented builds of scripts/sanitize and scripts/fuzz. They need Clang: with GCC, UBSan beside ASan ignores
# log_path, and there is no libFuzzer.
set(WEIR_SANITIZE "" CACHE STRING "address (with UBSan), thread or fuzzer")
option(WEIR_COVERAGE "Count the lines that run, in a build with WEIR_SANITIZE" OFF)
if(NOT WEIR_SANITIZE)
  return()
endif()
if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "WEIR_SANITIZE needs Clang, and the compiler is ${CMAKE_C_COMPILER_ID}")
endif()
if(CMAKE_C_COMPILER_VERSION VERSION_LESS 19)
  message(FATAL_ERROR "WEIR_SANITIZE needs Clang 19 or later, and this is ${CMAKE_C_COMPILER_VERSION}. With an older "
                      "one, a child forked while another thread is in malloc may hang.")
endif()

if(WEIR_SANITIZE STREQUAL "address")
  set(instruments -fsanitize=address,undefined)
elseif(WEIR_SANITIZE STREQUAL "thread")
  set(instruments -fsanitize=thread)
elseif(WEIR_SANITIZE STREQUAL "fuzzer")
  set(instruments -fsanitize=address,undefined,fuzzer-no-link)
else()
  message(FATAL_ERROR "WEIR_SANITIZE is ${WEIR_SANITIZE}, and must be address, thread or fuzzer")
endif()

# Only the library's lines are reported, but all code is counted. A program's file of counts is named after what it
# counts, and two programs with the same objects in another order would share a file that they cannot merge.
if(WEIR_COVERAGE)
  list(APPEND instruments -fprofile-instr-generate)
  set(coverage_flags -fcoverage-mapping -fprofile-update=atomic)
endif()

set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O1 -gline-tables-only")
add_compile_options(${instruments} -fno-sanitize-recover=all -fno-omit-frame-pointer)
add_link_options(${instruments})

# The shim declares the driver's functions without cuda.h's types.
set(unchecked_function_types -fno-sanitize=function)
