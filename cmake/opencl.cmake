# Adds the OpenCL back end to suri_backends. It needs nothing: the kernels go in as text, for the
# driver to compile. CMake runs again whenever one of them changes.

# suri_opencl_source(VARIABLE NAME...) joins those files of kernels/ into one program.
function(suri_opencl_source variable)
  set(joined "")
  foreach(name ${ARGN})
    set(path ${PROJECT_SOURCE_DIR}/src/backends/opencl/kernels/${name}.cl)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} text)
    string(APPEND joined "#line 1 \"${name}.cl\"\n${text}")
  endforeach()
  set(${variable} "${joined}" PARENT_SCOPE)
endfunction()

suri_opencl_source(product_source common weights products)
suri_opencl_source(other_source common weights rows experts adapters recurrence choices cache
                   attention)
file(CONFIGURE OUTPUT generated/opencl_sources.inc @ONLY CONTENT [[
constexpr const char* kProductSource = R"cl(@product_source@)cl";
constexpr const char* kOtherSource = R"cl(@other_source@)cl";
]])

# This code only plans and queues, so it is not optimised.
suri_unit(backends opencl USES program)
target_compile_options(suri_opencl PRIVATE -O0)
target_include_directories(suri_opencl PRIVATE ${PROJECT_BINARY_DIR}/generated)

# The sanitizers cannot see into kernels, and would spend their time in the driver's compiler.
if(NOT gpu_tests OR SURI_SANITIZE)
  set_source_files_properties(tests/backends/opencl_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
  return()
endif()

suri_gpu_test(opencl "*/opencl:*/opencl_small:OpenclTest.*")

# Oclgrind reports races and stray accesses in what it prints, and goes on.
find_file(OCLGRIND_DRIVER liboclgrind-rt-icd.so PATHS /usr/lib /usr/local/lib PATH_SUFFIXES oclgrind)
set(cases "*SmallCases*:*WithOddColumns*/opencl:*WithExtremeSteps/opencl:*ANanReaches*/opencl")
set(checked OCL_ICD_VENDORS=${OCLGRIND_DRIVER} OCLGRIND_DATA_RACES=1 OCLGRIND_UNIFORM_WRITES=1
            OCLGRIND_CHECK_API=1 OCLGRIND_MAX_ERRORS=10)
suri_gpu_test(opencl_races ${cases} ${checked})
suri_gpu_test(opencl_least ${cases} ${checked} OCLGRIND_MAX_WGSIZE=16 OCLGRIND_LOCAL_MEM_SIZE=4096)
set_tests_properties(opencl_races opencl_least PROPERTIES FAIL_REGULAR_EXPRESSION
                                                          "Kernel: |Oclgrind|OCLGRIND")
