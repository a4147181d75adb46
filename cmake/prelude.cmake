# Embeds the text that opens every generated source file, as a list of characters.

set(prelude_files
  src/runtime/tile.h
  src/runtime/narrow.h
  src/backend/cpu/prelude/vectors.h
  src/backend/cpu/prelude/halves.h
  src/backend/cpu/prelude/functions.h
  src/backend/cpu/prelude/reductions.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${prelude_files})

set(prelude "")
foreach(file ${prelude_files})
  file(READ ${file} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," characters ${hex})
  string(REPLACE "0x0a," "0x0a,\n" characters ${characters})
  string(APPEND prelude "${characters}")
endforeach()
file(GENERATE OUTPUT ${CMAKE_BINARY_DIR}/generated/prelude.inc CONTENT "${prelude}")
include_directories(${CMAKE_BINARY_DIR}/generated)
