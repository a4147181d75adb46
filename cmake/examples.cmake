# One program for each examples/*.c. Each checks its own result, so each is also a test.

file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
foreach(source ${example_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE stepc_shared m)
  set_target_properties(example_${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY examples)
  if(STEPC_TESTS)
    add_test(NAME example_${name} COMMAND example_${name})
    set_tests_properties(example_${name} PROPERTIES
      ENVIRONMENT "STEPC_CACHE=${CMAKE_BINARY_DIR}/test-cache")
  endif()
endforeach()
