# Defines suri::build_digest(), a hash of all that goes into the build's arithmetic. Prompts on disk
# are known by it, so no change to a kernel or to a page's layout can meet an older build's pages.

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${INPUTS} inputs)
  list(POP_FRONT inputs hashed)
  foreach(input ${inputs})
    file(SHA256 ${input} digest)
    string(APPEND hashed ${digest})
  endforeach()
  string(SHA256 digest "${hashed}")
  file(WRITE ${OUTPUT} "#include <string_view>\nnamespace suri {\n"
                       "std::string_view build_digest() { return \"${digest}\"; }\n}\n")
  return()
endif()

function(suri_add_build_digest target)
  file(GLOB_RECURSE inputs CONFIGURE_DEPENDS include/*.h cmake/*.cmake src/*.h src/*.cpp src/*.cu
       src/*.cl src/*.cuh src/*.comp src/*.glsl)
  list(FILTER inputs EXCLUDE REGEX "/src/(c_api|cli|server)/[^/]+(/[^/]+)?$")
  list(APPEND inputs ${PROJECT_SOURCE_DIR}/CMakeLists.txt)
  # Another version of these may decode a picture to other pixels.
  foreach(library ${JPEG} ${WEBP})
    if(EXISTS ${library})
      list(APPEND inputs ${library})
    endif()
  endforeach()
  set(tools "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_SYSTEM_NAME}")
  string(SHA256 tools "${tools} ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_BUILD_TYPE} ${CMAKE_CXX_FLAGS}")
  set(list ${PROJECT_BINARY_DIR}/generated/build_inputs.txt)
  set(output ${PROJECT_BINARY_DIR}/generated/build_digest.cpp)
  file(GENERATE OUTPUT ${list} CONTENT "${tools};${inputs}")
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DINPUTS=${list} -DOUTPUT=${output} -P
            ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${list} ${inputs}
    VERBATIM)
  # Without a target of its own, the command would wait for every library that the layer links.
  add_custom_target(suri_build_digest DEPENDS ${output})
  add_dependencies(${target} suri_build_digest)
  target_sources(${target} PRIVATE ${output})
  # It changes with every edit, and must not have its layer compiled again.
  set_source_files_properties(${output} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
