// Prints hashes of logits, so that builds for different processors can be compared.

#include "backends/logit_digests.h"

#include <cstdio>

#include "backends/cpu/cpu.h"

int main() try {
  std::fputs(suri::testing::logit_digests(*suri::make_cpu_backend({})).c_str(), stdout);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
