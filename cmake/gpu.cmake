# Only the packing of weights repays full optimisation.
suri_unit(backends gpu USES program EXCEPT weight_layout.cpp)
if(NOT SURI_SANITIZE)
  target_compile_options(suri_gpu PRIVATE -O1)
endif()

include(cmake/vulkan.cmake)
include(cmake/cuda.cmake)
