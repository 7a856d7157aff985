# suri_gpu_unit(NAME [FILE...]) compiles src/backends/NAME as the unit suri_NAME of suri_backends,
# so that it can have flags of its own. The files that are named stay where they were.
function(suri_gpu_unit name)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/${name}/*.cpp)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/src/backends/${name}/)
  list(REMOVE_ITEM sources ${ARGN})
  get_target_property(others suri_backends SOURCES)
  list(REMOVE_ITEM others ${sources})
  list(FILTER sources EXCLUDE REGEX /absent\\.cpp$)
  add_library(suri_${name} OBJECT ${sources})
  set_target_properties(suri_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(suri_${name} PRIVATE suri_program)
  set_target_properties(suri_backends PROPERTIES SOURCES "${others};$<TARGET_OBJECTS:suri_${name}>")
endfunction()

# Only the packing of weights repays full optimisation.
suri_gpu_unit(gpu weight_layout.cpp)
if(NOT SURI_SANITIZE)
  target_compile_options(suri_gpu PRIVATE -O1)
endif()

include(cmake/vulkan.cmake)
include(cmake/cuda.cmake)
