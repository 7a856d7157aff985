function(suri_gtest_program target)
  target_link_libraries(${target} PRIVATE GTest::gmock_main test_numbers)
  # Tests spend their time in the library, so optimising them would only slow the build.
  target_compile_options(${target} PRIVATE -O0)
  suri_program(${target})
  add_dependencies(unit_tests ${target})
endfunction()

# suri_gpu_test(NAME FILTER [VARIABLE=VALUE...]) runs a part of backends_test that needs a device.
function(suri_gpu_test name filter)
  add_test(NAME ${name} COMMAND backends_test --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "is not tested: there is no device"
                                          ENVIRONMENT "${ARGN}")
endfunction()

# suri_layer(NAME [USES layers...] [LINKS libraries...] [EXCEPT sources...])
#
# Builds src/NAME into the static library suri_NAME and, with SURI_TESTS, the C++ files of
# tests/NAME into the executable NAME_test, which the target unit_tests includes.
function(suri_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;LINKS;EXCEPT")
  list(TRANSFORM layer_USES PREPEND suri_)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  list(REMOVE_ITEM sources ${layer_EXCEPT})
  add_library(suri_${name} STATIC ${sources})
  target_include_directories(suri_${name} PUBLIC include src)
  target_link_libraries(suri_${name} PUBLIC ${layer_USES} PRIVATE ${layer_LINKS})

  # A test that is for one system is in a folder that is named as in src/base/os.
  list(TRANSFORM os_folders REPLACE ".+" "tests/${name}/\\0/*.cpp" OUTPUT_VARIABLE own_tests)
  file(GLOB tests CONFIGURE_DEPENDS tests/${name}/*.cpp ${own_tests})
  if(SURI_TESTS AND tests)
    add_executable(${name}_test ${tests})
    target_link_libraries(${name}_test PRIVATE suri_${name})
    suri_gtest_program(${name}_test)
    add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  endif()

  # Small programs that let the Python tests compare one layer with an outside oracle.
  file(GLOB probes CONFIGURE_DEPENDS tests/${name}/probes/*.cpp)
  if(SURI_TESTS)
    foreach(source ${probes})
      get_filename_component(probe ${source} NAME_WE)
      add_executable(${probe} ${source})
      target_link_libraries(${probe} PRIVATE suri_${name} test_numbers)
      target_compile_options(${probe} PRIVATE -O0)
      suri_program(${probe})
    endforeach()
  endif()
endfunction()

# suri_unit(LAYER NAME USES layer [EXCEPT files...])
#
# Compiles src/LAYER/NAME as the unit suri_NAME of that layer, so that it has flags and includes of
# its own. The files that are excepted stay where they were.
function(suri_unit layer name)
  cmake_parse_arguments(PARSE_ARGV 2 unit "" "USES" "EXCEPT")
  set(folder ${PROJECT_SOURCE_DIR}/src/${layer}/${name})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(TRANSFORM unit_EXCEPT PREPEND ${folder}/)
  list(REMOVE_ITEM sources ${unit_EXCEPT})
  get_target_property(others suri_${layer} SOURCES)
  list(REMOVE_ITEM others ${sources})
  list(FILTER sources EXCLUDE REGEX /absent\\.cpp$)
  add_library(suri_${name} OBJECT ${sources})
  set_target_properties(suri_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(suri_${name} PRIVATE suri_${unit_USES})
  set_target_properties(suri_${layer} PROPERTIES SOURCES "${others};$<TARGET_OBJECTS:suri_${name}>")
endfunction()
