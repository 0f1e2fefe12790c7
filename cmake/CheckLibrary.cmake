# Checks that LIBRARY needs only the C library and exports exactly the symbols in the version script MAP, among them
# all those of FROZEN_MAP with their versions, and that it imports no function that exits.
# Run with cmake -DLIBRARY=... -DMAP=... -DFROZEN_MAP=... -DREADELF=... -DNM=... -P.
cmake_minimum_required(VERSION 3.22)
set(ENV{LC_ALL} C)

execute_process(COMMAND ${READELF} --dynamic ${LIBRARY} OUTPUT_VARIABLE dynamic COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "Shared library: \\[[^]]+\\]" needed "${dynamic}")
if(NOT needed MATCHES "libc\\.so")
  message(SEND_ERROR "readelf does not list libc for ${LIBRARY}:\n${dynamic}")
endif()
# The loader, and before glibc 2.34 libdl and libpthread, are parts of the C library.
list(FILTER needed EXCLUDE REGEX "\\[(libc|libdl|libpthread|ld-linux[^.]*)\\.so")
if(needed)
  message(SEND_ERROR "${LIBRARY} needs more than the C library: ${needed}")
endif()

execute_process(COMMAND ${NM} --dynamic --undefined-only ${LIBRARY} OUTPUT_VARIABLE imports COMMAND_ERROR_IS_FATAL ANY)
if(imports MATCHES " (exit|_exit|_Exit|quick_exit)[@\n]")
  message(SEND_ERROR "${LIBRARY} may end its host's process: it imports ${CMAKE_MATCH_1}")
endif()

execute_process(COMMAND ${NM} --dynamic --defined-only ${LIBRARY} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [B-Za-z] [^\n]+" exported "${symbols}") # type A is a version's own name
list(TRANSFORM exported REPLACE "^ . " "")
list(TRANSFORM exported REPLACE "@@" "@")

# Gives a version script's symbols as NAME@VERSION.
function(read_map path symbols_variable)
  file(READ ${path} script)
  string(REGEX MATCHALL "WEIR_[0-9.]+ *{|weir_[a-z0-9_]+" words "${script}")
  set(found "")
  foreach(word ${words})
    if(word MATCHES "^WEIR_[0-9.]+")
      set(version ${CMAKE_MATCH_0})
    else()
      list(APPEND found ${word}@${version})
    endif()
  endforeach()
  if(NOT found)
    message(FATAL_ERROR "${path} lists no symbol")
  endif()
  set(${symbols_variable} ${found} PARENT_SCOPE)
endfunction()
read_map(${MAP} listed)
read_map(${FROZEN_MAP} frozen)

function(require_all names_variable among_variable complaint)
  set(rest ${${names_variable}})
  list(REMOVE_ITEM rest ${${among_variable}})
  if(rest)
    message(SEND_ERROR "${complaint}: ${rest}")
  endif()
endfunction()
require_all(listed exported "Listed in ${MAP} but not exported")
require_all(exported listed "Exported but not listed in ${MAP}")
require_all(frozen exported "Frozen in ${FROZEN_MAP} but not exported")
