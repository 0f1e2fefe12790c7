# The pool's behaviours are in ../behaviour. These tests need jemalloc itself, or the fake driver.
weir_add_test(test_host driver.c jemalloc.c)
target_link_libraries(test_host PRIVATE fake_cuda ${CMAKE_DL_LIBS})
target_compile_definitions(test_host PRIVATE FAKE_CUDA="$<TARGET_FILE:fake_cuda>")
set_tests_properties(test_host PROPERTIES ENVIRONMENT ${jemalloc_tunable})

# A sanitizer has a malloc of its own.
if(WEIR_SANITIZE)
  return()
endif()
foreach(library weir weir_static)
  add_executable(own_malloc_${library} own_malloc.c)
  target_link_libraries(own_malloc_${library} PRIVATE ${library} ${CMAKE_DL_LIBS})
  set_target_properties(own_malloc_${library} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME own_malloc_${library} COMMAND own_malloc_${library})
  set_tests_properties(own_malloc_${library} PROPERTIES ENVIRONMENT ${jemalloc_tunable})
endforeach()
