# Only the packing of weights repays full optimisation.
suri_unit(backends gpu USES program EXCEPT weight_layout.cpp)
if(NOT SURI_SANITIZE)
  target_compile_options(suri_gpu PRIVATE -O1)
endif()

# PTX and SPIR-V are the same for every system, so a build for another can take this one's.
add_custom_target(suri_gpu_code)
set(SURI_GPU_CODE "$ENV{SURI_GPU_CODE}" CACHE PATH
    "The generated/ folder of a build whose target suri_gpu_code is up to date")
set(gpu_code ${PROJECT_BINARY_DIR}/generated)
if(SURI_GPU_CODE)
  set(gpu_code ${SURI_GPU_CODE})
endif()

# The GPUs' tests need Linux's emulator and software drivers.
set(gpu_tests OFF)
if(SURI_TESTS AND LINUX)
  set(gpu_tests ON)
else()
  file(GLOB left_out tests/backends/cuda*.cpp tests/backends/vulkan*.cpp)
  set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)
endif()

include(cmake/vulkan.cmake)
include(cmake/cuda.cmake)
include(cmake/opencl.cmake)

# Ninja runs custom commands only when no unit is ready, and half of the units wait for nvcc. While
# they all wait for the shaders, which are quick, nvcc gets a core.
add_dependencies(suri_base suri_shaders)
