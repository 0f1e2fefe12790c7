add_library(weir_doctor STATIC doctor/escape.c doctor/findings.c doctor/log_messages.c doctor/log_verdict.c
                               doctor/nccl_log.c doctor/print_json.c doctor/print_logs.c doctor/print_machine.c
                               doctor/report.c doctor/settings.c doctor/switches.c)
target_include_directories(weir_doctor PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weir_doctor PRIVATE weir_static)
set_target_properties(weir_doctor PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(weir_command doctor.c main.c replay.c replayer.c run.c trace_reader.c)
target_include_directories(weir_command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weir_command PRIVATE weir_doctor weir_static)
set_target_properties(weir_command PROPERTIES OUTPUT_NAME weir)
if(SKBUILD) # the prefix is the Python package
  target_compile_definitions(weir_command PRIVATE STARTUP_FOLDER="_startup")
else()
  target_compile_definitions(weir_command PRIVATE STARTUP_FOLDER="lib/weir/python/weir/_startup")
endif()
