if(WEIR_SANITIZE)
  weir_add_test_program(canaries canaries.c)
endif()
