// Which instruction set's kernels run.

#include <algorithm>

#include "backends/cpu/cpu.h"
#include "backends/cpu/kernels.h"
#include "base/error.h"
#include "base/plain_text.h"

namespace suri::cpu {
namespace {

/// The fastest first.
std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
  for (const auto& sets :
       {avx512_kernels(), avx_vnni_kernels(), avx2_kernels(), neon_kernels(), portable_kernels()}) {
    usable.insert(usable.end(), sets.begin(), sets.end());
  }
  return usable;
}

/// People write "AVX-512", "avx512" and "avx_vnni".
std::string letters_and_digits(std::string_view name) {
  std::string kept;
  for (const char letter : name) {
    if (letter != '-' && letter != '_') kept += lower_case(letter);
  }
  return kept;
}

}  // namespace

const Kernels& choose_kernels(std::string_view name) {
  std::string known;
  for (const Kernels* kernels : usable_kernels()) {
    if (name.empty() || letters_and_digits(name) == letters_and_digits(kernels->name)) {
      return *kernels;
    }
    known += format("{}cpu:{}", known.empty() ? "" : ", ", kernels->name);
  }
  fail("there is no device \"cpu:{}\" on this processor, which has {}", name, known);
}

}  // namespace suri::cpu

std::vector<std::string> suri::cpu_kernel_names() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::usable_kernels()) names.emplace_back(kernels->name);
  return names;
}
