foreach(suite "command;replay.c;usage.c" "packing;packing.c")
  list(POP_FRONT suite name)
  weir_add_test(test_${name} command.c ${suite})
  add_dependencies(test_${name} weir_command)
  target_compile_definitions(test_${name} PRIVATE COMMAND_FOLDER="$<TARGET_FILE_DIR:weir_command>"
                                                  TRACES_FOLDER="${PROJECT_SOURCE_DIR}/bench/traces")
endforeach()
