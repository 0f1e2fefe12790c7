# The real driver, run against fake libraries. They stay out of lib/, where a loader could take them for real.
function(weir_add_fake name source)
  add_library(${name} SHARED ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PUBLIC weir_cuda_headers ${ARGN})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
endfunction()

weir_add_fake(fake_cuda fake_cuda.c)
weir_add_fake(fake_nccl fake_nccl.c fake_cuda)
set_target_properties(fake_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
weir_add_fake(fake_partial_nccl fake_nccl.c fake_cuda)
target_compile_definitions(fake_partial_nccl PRIVATE FAKE_WITHOUT_ALLOCATOR)

weir_add_test(test_device calls.c communicators.c fixture.c headers.c loading.c nccl.c plugin.c sharing.c streams.c)
target_link_libraries(test_device PRIVATE fake_cuda ${CMAKE_DL_LIBS})
add_dependencies(test_device fake_nccl fake_partial_nccl)
target_compile_definitions(test_device PRIVATE FAKE_CUDA="$<TARGET_FILE:fake_cuda>" FAKE_NCCL="$<TARGET_FILE:fake_nccl>"
                                               FAKE_PARTIAL_NCCL="$<TARGET_FILE:fake_partial_nccl>")
