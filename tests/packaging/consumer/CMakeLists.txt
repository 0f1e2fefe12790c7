# A project of its own, which finds an installed Weir.
cmake_minimum_required(VERSION 3.22)
project(Consumer C)

find_package(Weir 0.1 REQUIRED)
foreach(kind weir static)
  add_executable(with_${kind} main.c)
  target_link_libraries(with_${kind} PRIVATE Weir::${kind})
endforeach()
