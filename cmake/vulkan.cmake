# Adds the Vulkan back end to suri_backends. It needs the headers and glslang; nothing is linked.

find_path(VULKAN_HEADERS vulkan/vulkan_core.h)
find_program(GLSLANG glslangValidator)
set(vulkan_folder ${PROJECT_SOURCE_DIR}/src/backends/vulkan)
add_custom_target(suri_shaders)

if(NOT VULKAN_HEADERS OR NOT GLSLANG)
  message(NOTICE "Building without Vulkan, which needs its headers and glslangValidator.")
  file(GLOB left_out src/backends/vulkan/*.cpp tests/backends/vulkan*.cpp)
  list(REMOVE_ITEM left_out ${vulkan_folder}/absent.cpp)
  set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)
  return()
endif()

# suri_shader(NAME SOURCE [FLAGS...]) writes the SPIR-V as numbers, for shaders.cpp to include.
file(GLOB shader_headers CONFIGURE_DEPENDS ${vulkan_folder}/shaders/*.glsl)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated/shaders)
function(suri_shader name source)
  set(output ${PROJECT_BINARY_DIR}/generated/shaders/${name}.inc)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${GLSLANG} --quiet --target-env vulkan1.2 -g0 -x ${ARGN} -o ${output} ${source}
    DEPENDS ${source} ${shader_headers}
    COMMENT "Compiling shader ${name}"
    VERBATIM)
  target_sources(suri_shaders PRIVATE ${output})
endfunction()

file(GLOB shaders CONFIGURE_DEPENDS ${vulkan_folder}/shaders/*.comp)
foreach(source ${shaders})
  get_filename_component(name ${source} NAME_WE)
  suri_shader(${name} ${source})
endforeach()
foreach(name product_strip product_tile)
  suri_shader(${name}_integer ${vulkan_folder}/shaders/${name}.comp -DINTEGER)
  suri_shader(${name}_teams ${vulkan_folder}/shaders/${name}.comp -DTEAMS)
  suri_shader(${name}_integer_teams ${vulkan_folder}/shaders/${name}.comp -DINTEGER -DTEAMS)
endforeach()
suri_shader(attention_teams ${vulkan_folder}/shaders/attention.comp -DTEAMS)

# This code only plans and records, so it is one unit of its own that is hardly optimised.
file(GLOB vulkan_sources ${vulkan_folder}/*.cpp)
list(REMOVE_ITEM vulkan_sources ${vulkan_folder}/absent.cpp)
get_target_property(other_sources suri_backends SOURCES)
list(FILTER other_sources EXCLUDE REGEX "/backends/vulkan/[^/]*$")
set_target_properties(suri_backends PROPERTIES SOURCES "${other_sources}")
add_library(suri_vulkan OBJECT ${vulkan_sources})
add_dependencies(suri_vulkan suri_shaders)
set_target_properties(suri_vulkan PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(suri_vulkan PRIVATE -O0)
target_include_directories(suri_vulkan PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_include_directories(suri_vulkan SYSTEM PRIVATE ${VULKAN_HEADERS})
target_link_libraries(suri_vulkan PRIVATE suri_program)
target_sources(suri_backends PRIVATE $<TARGET_OBJECTS:suri_vulkan>)

if(NOT SURI_TESTS)
  return()
endif()

target_include_directories(backends_test SYSTEM PRIVATE ${VULKAN_HEADERS})
target_compile_definitions(backends_test PRIVATE SURI_WITH_VULKAN)

if(SURI_SANITIZE)
  # The sanitizers see only the host's code, so the slow sweeps of shaders are left out. Drivers
  # keep some memory for the life of a process.
  suri_gpu_test(vulkan "VulkanTest.*:*LargerThanABuffer/vulkan_small"
                ASAN_OPTIONS=detect_leaks=0)
  return()
endif()
suri_gpu_test(vulkan "*/vulkan:VulkanTest.*")
suri_gpu_test(vulkan_small "*/vulkan_small")
suri_gpu_test(vulkan_baseline "*/vulkan_baseline")
# Most of a software driver's time goes in compiling shaders, which these then find in its cache.
set_tests_properties(vulkan_small vulkan_baseline PROPERTIES DEPENDS vulkan)
set(tuned /vulkan_gpu_tuning)
set(attention "*Attention*${tuned}:*LongContext*${tuned}")
suri_gpu_test(vulkan_gpu_tuning "*LongRows${tuned}:*ThreeFormats*${tuned}:${attention}")
# scripts/install-test-tools puts a software driver with cooperative matrices here.
set(more "*.Experts/vulkan:*LongContext*/vulkan")
set(lavapipe ${PROJECT_SOURCE_DIR}/.venv/lavapipe)
suri_gpu_test(
  vulkan_matrices "VulkanMatrices.*:*AnyMagnitude/vulkan:*ThreeFormats*${tuned}:${more}"
  VK_ICD_FILENAMES=${lavapipe}/share/vulkan/icd.d/lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json
  VK_LAYER_PATH=${lavapipe}/share/vulkan/explicit_layer.d LD_LIBRARY_PATH=${lavapipe}/lib)
