# With SURI_CPU_ONLY, the only programs are the tests of the CPU and reference back ends. They link
# no system library, so they can be cross-compiled and run under an emulator.
set(SURI_GTEST_SOURCE /usr/src/googletest/googletest CACHE PATH "GoogleTest's source")

file(GLOB_RECURSE library CONFIGURE_DEPENDS src/base/*.cpp src/quant/*.cpp src/program/*.cpp
     src/backends/reference/*.cpp src/backends/cpu/*.cpp)
list(REMOVE_ITEM library ${other_systems})
list(FILTER library EXCLUDE REGEX "/(hash|http_transport|line_editor|shared_library)\\.cpp$")
add_library(cpu_backends STATIC ${library})
target_include_directories(cpu_backends PUBLIC include src)
set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS -O2)

add_library(gtest STATIC ${SURI_GTEST_SOURCE}/src/gtest-all.cc
                         ${SURI_GTEST_SOURCE}/src/gtest_main.cc)
target_include_directories(gtest SYSTEM PUBLIC ${SURI_GTEST_SOURCE}/include
                           PRIVATE ${SURI_GTEST_SOURCE})
target_compile_options(gtest PUBLIC -O0)

include(cmake/test_numbers.cmake)

file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} tests/backends/*.cpp)
list(FILTER tests EXCLUDE REGEX "gpu|vulkan|cuda|opencl")
add_executable(backends_test ${tests})
target_link_libraries(backends_test PRIVATE cpu_backends gtest test_numbers Threads::Threads)

add_executable(logit_digests tests/backends/probes/logit_digests.cpp)
target_compile_options(logit_digests PRIVATE -O0)
target_link_libraries(logit_digests PRIVATE cpu_backends test_numbers Threads::Threads)
