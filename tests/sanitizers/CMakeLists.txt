if(WEIR_SANITIZE)
  weir_add_test_program(canaries canaries.c)
else()
  # Never built: it gives the linter their flags.
  add_library(sanitizer_sources OBJECT EXCLUDE_FROM_ALL canaries.c criterion_arena.c)
  target_include_directories(sanitizer_sources PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(sanitizer_sources SYSTEM PRIVATE ${CRITERION_INCLUDE_DIR})
endif()
