add_test(NAME library_interface
         COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:weir> -DMAP=${PROJECT_SOURCE_DIR}/api/weir.map
                 -DFROZEN_MAP=${CMAKE_CURRENT_SOURCE_DIR}/abi/frozen/weir.map -DREADELF=${CMAKE_READELF}
                 -DNM=${CMAKE_NM} -P ${PROJECT_SOURCE_DIR}/cmake/CheckLibrary.cmake)

# The copy that scripts/bundle-criterion makes is the last resort.
set(bundle ${PROJECT_SOURCE_DIR}/.deps/criterion)
find_path(CRITERION_INCLUDE_DIR criterion/criterion.h PATHS ${bundle}/include)
find_library(CRITERION_LIBRARY criterion PATHS ${bundle}/lib)
if(NOT CRITERION_INCLUDE_DIR OR NOT CRITERION_LIBRARY)
  message(STATUS "Criterion was not found (libcriterion-dev), so the tests will not be built")
  return()
endif()

add_compile_definitions(UNDER_ASAN=$<STREQUAL:${WEIR_SANITIZE},address> UNDER_TSAN=$<STREQUAL:${WEIR_SANITIZE},thread>)

# A Criterion program that may use the library's internal headers.
function(weir_add_test_program name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${name} SYSTEM PRIVATE ${CRITERION_INCLUDE_DIR})
  target_compile_options(${name} PRIVATE -Wno-missing-prototypes)
  target_link_libraries(${name} PRIVATE weir_static ${CRITERION_LIBRARY} Threads::Threads)
  # Unlike a RUNPATH, an RPATH also finds the libraries that a bundled Criterion needs.
  target_link_options(${name} PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(WEIR_SANITIZE STREQUAL "thread")
    target_sources(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/sanitizers/criterion_arena.c)
  endif()
endfunction()

function(weir_add_test name)
  weir_add_test_program(${name} ${ARGN})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# Debian's jemalloc loads only in a process that starts with this.
set(jemalloc_tunable GLIBC_TUNABLES=glibc.rtld.optional_static_tls=8192)

foreach(suite base device sim behaviour faults soak stress host record live ranks abi
              shim tools replay trace nccl report fuzz sanitizers)
  add_subdirectory(${suite})
endforeach()

if(WEIR_SANITIZE)
  set_target_properties(behaviour_gpu PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
