cmake_minimum_required(VERSION 3.25)
project(suri VERSION 0.1.0 LANGUAGES CXX)

option(SURI_TESTS "Build the C++ tests" OFF)
option(SURI_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(SURI_PYTHON "Build the Python package, in the build folder's python/" OFF)
option(SURI_FETCH_DEPENDENCIES "Unpack missing Debian packages into the build folder" OFF)
option(SURI_CUDA "Build the CUDA back end, if nvcc is found" ON)
option(SURI_VULKAN "Build the Vulkan back end, if its headers and glslang are found" ON)
option(SURI_QUICK "Optimise only the layers that compute, to build sooner for tests" OFF)
option(SURI_CPU_ONLY "Build nothing but the CPU back end's conformance test" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})

# Identical answers need every float operation to round where the source says it does.
set(flags -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi -ffp-contract=off)
# Assertions name their files, and what is distributed should not say where it was built.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  list(APPEND flags -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
endif()
# GCC collects its garbage less often, which saves up to a twentieth of its time.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND flags --param=ggc-min-heapsize=393216)
endif()
if(MSVC)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    message(FATAL_ERROR "The kernels use vector extensions that cl.exe lacks. Use clang-cl.")
  endif()
  list(TRANSFORM flags PREPEND /clang:)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${flags}>")
if(SURI_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# In a unity build, these stay apart: each sets macros or an instruction set for its own includes.
file(GLOB kernel_sources src/backends/cpu/kernels/*.cpp)
set_source_files_properties(${kernel_sources} src/base/format.cpp src/cli/arguments.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# GCC's early scheduler hoists loads until the tile's sums no longer fit in registers.
set_property(SOURCE src/backends/cpu/kernels/neon.cpp APPEND PROPERTY COMPILE_OPTIONS
             $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)

include(cmake/system.cmake)

find_package(Threads REQUIRED)
if(SURI_CPU_ONLY)
  include(cmake/cpu_only.cmake)
  return()
endif()

if(CMAKE_CROSSCOMPILING AND (WIN32 OR APPLE))
  include(cmake/cross.cmake)
elseif(WIN32)
  include(cmake/windows/vcpkg.cmake)
elseif(APPLE)
  include(cmake/macos/homebrew.cmake)
else()
  include(cmake/dependencies.cmake)
endif()

if(SURI_TESTS)
  enable_language(C)
  if(NOT TARGET GTest::gmock_main)
    find_package(GTest REQUIRED)
  endif()
  enable_testing()
  add_custom_target(unit_tests)
  include(cmake/test_numbers.cmake)
endif()

include(cmake/fuzz.cmake)
include(cmake/layers.cmake)
include(cmake/page.cmake)

suri_layer(base LINKS Threads::Threads ${CMAKE_DL_LIBS} ${CRYPTO} ${system_libraries}
           EXCEPT ${line_editor} ${other_systems})
suri_layer(quant USES base)
suri_layer(formats USES quant)
suri_layer(program USES quant)
suri_layer(backends USES program)
suri_layer(image USES base LINKS ${JPEG} ${PNG} ${ZLIB} ${WEBP_DEMUX} ${WEBP})
suri_layer(models USES formats program image)
suri_layer(text USES formats image LINKS ${PCRE2} ${UTF8PROC})
suri_layer(sampling USES base LINKS ${PCRE2} ${UTF8PROC})
suri_layer(runtime USES program)
suri_layer(hosts USES program)
suri_layer(engine USES models runtime text sampling)
suri_layer(hub USES base)
suri_layer(convert USES formats text)
suri_layer(api USES engine backends hosts hub convert)
target_compile_definitions(suri_api PRIVATE SURI_VERSION="${PROJECT_VERSION}")
include(cmake/build_digest.cmake)
suri_add_build_digest(suri_api)

suri_layer(server USES api)
suri_embed_page(suri_server)
# Boost is slow to compile, so it is kept from the rest of the server.
suri_unit(server http USES base EXCEPT field.cpp json.cpp)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(suri ${cli_sources} ${line_editor})
target_link_libraries(suri PRIVATE suri_server ${PCRE2} ${UTF8PROC} ${EDIT} ${TINFO} ${BSD} ${MD})
target_compile_options(suri PRIVATE -O0)
suri_handles_paths(suri suri_api suri_base suri_convert suri_formats suri_hub suri_server)
suri_program(suri)

# Ninja starts on units in their targets' order, so these small ones fill the cores at the end.
include(cmake/gpu.cmake)
if(SURI_TESTS)
  # Each GPU's tests have entries of their own.
  set_tests_properties(backends PROPERTIES ENVIRONMENT "GTEST_FILTER=-*/vulkan*:Vulkan*:*/cuda*:Cuda*:Opencl*")
  if(SURI_SANITIZE)
    # These two take a minute there, and the probe's other tests run the same code.
    set_tests_properties(runtime PROPERTIES ENVIRONMENT
                         "GTEST_FILTER=-*.TheProbePassesOther*:*.TheProbeOfALargeModel*")
  endif()
endif()

# The sanitizers' preset has one low level for all: optimised, their checks take minutes to compile.
if(NOT SURI_SANITIZE)
  # These layers are never where the time goes, and optimising their libraries' templates fully
  # would take a large part of the whole build.
  foreach(layer api convert hosts http hub models server)
    target_compile_options(suri_${layer} PRIVATE -O1)
  endforeach()
  # The kernels are unusable without inlining and vectorisation, whatever the build type.
  target_compile_options(suri_backends PRIVATE -O2)
endif()
if(SURI_QUICK)
  foreach(layer api convert cuda engine formats gpu hosts http hub models program runtime sampling server
                text)
    if(TARGET suri_${layer})
      target_compile_options(suri_${layer} PRIVATE -O0)
    endif()
  endforeach()
endif()

include(cmake/idle_kernels.cmake)

# These layers name no back end, but their tests need one.
if(SURI_TESTS)
  target_link_libraries(runtime_test PRIVATE suri_backends)
  target_link_libraries(engine_test PRIVATE suri_backends)
endif()

# For tools/compare_quantizing.py.
if(SURI_TESTS)
  add_executable(divergence EXCLUDE_FROM_ALL tools/divergence.cpp)
  target_link_libraries(divergence PRIVATE suri_api)
endif()

# The program, with a CPU that offers the best logits as a GPU does, and gives no whole row.
if(SURI_TESTS AND LINUX)
  add_executable(suri_stand_in $<TARGET_OBJECTS:suri> tests/engine/stand_in/cpu.cpp)
  target_include_directories(suri_stand_in PRIVATE tests)
  target_link_libraries(suri_stand_in PRIVATE $<TARGET_PROPERTY:suri,LINK_LIBRARIES>)
  target_link_options(suri_stand_in PRIVATE
                      LINKER:--wrap=_ZN4suri16make_cpu_backendERKNS_10CpuOptionsE)
endif()

if(SURI_TESTS AND LINUX AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_executable(machine_limits EXCLUDE_FROM_ALL tools/machine_limits.cpp)
  target_compile_options(machine_limits PRIVATE -O2 -march=native -ffp-contract=fast)
  target_link_libraries(machine_limits PRIVATE Threads::Threads)
endif()

if(WIN32)
  include(cmake/windows/library.cmake)
elseif(NOT APPLE)
  include(cmake/library.cmake)
endif()

if(SURI_PYTHON)
  add_subdirectory(python)
  install(TARGETS suri DESTINATION suri/bin COMPONENT python EXCLUDE_FROM_ALL)
endif()

if(NOT APPLE)
  include(cmake/licenses.cmake)
endif()
