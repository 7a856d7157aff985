# Builds that are only for tests spend little on the kernels that this machine cannot run.
if(NOT (SURI_SANITIZE OR SURI_QUICK) OR NOT EXISTS /proc/cpuinfo)
  return()
endif()

file(STRINGS /proc/cpuinfo cpu_flags REGEX "^flags" LIMIT_COUNT 1)
set(kernel_sets avx512 avx_vnni)
set(needed_flags avx512_vnni avx_vnni)
foreach(name flag IN ZIP_LISTS kernel_sets needed_flags)
  if(NOT cpu_flags OR "${cpu_flags} " MATCHES " ${flag} ")
    continue()
  endif()
  set(source src/backends/cpu/kernels/${name}.cpp)
  if(SURI_SANITIZE)
    # The sanitizers check only code that runs, so this set is replaced by an empty one.
    set_source_files_properties(${source} PROPERTIES HEADER_FILE_ONLY ON)
    set(empty ${PROJECT_BINARY_DIR}/generated/no_${name}.cpp)
    file(CONFIGURE OUTPUT ${empty} CONTENT [[
#include "backends/cpu/kernels.h"
std::vector<const suri::cpu::Kernels*> suri::cpu::${name}_kernels() { return {}; }
]])
    target_sources(suri_backends PRIVATE ${empty})
  else()
    set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -O0)
  endif()
endforeach()
