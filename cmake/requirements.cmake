# Stops `pip install` with one message that names all that is missing, where CMake's own searches
# would stop at the first. It comes before project(), which already needs the compiler.

if(NOT CMAKE_HOST_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "stepc runs on Linux only, and this is ${CMAKE_HOST_SYSTEM_NAME}.")
endif()

# pip may have brought a CMake that is not on the path.
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env CMAKE=${CMAKE_COMMAND} sh scripts/packages.sh check build
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  RESULT_VARIABLE status
  ERROR_VARIABLE explanation)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "${explanation}")
endif()
