target_sources(weir_objects PRIVATE any_stream.c block.c budget.c device.c events.c in_flight.c
               inspect.c peers.c pressure.c wait.c)

foreach(pool compute comm private host)
  add_subdirectory(${pool})
endforeach()
