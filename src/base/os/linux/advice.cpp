#include "base/os/posix/advice.h"

#include <sys/syscall.h>

#include <climits>
#include <fstream>
#include <string>
#include <vector>

namespace suri::os {

bool has_only_small_pages() {
  std::string choices;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), choices);
  return choices.find("[never]") != std::string::npos;
}

void prefer_huge_pages(Pages range) { advise(range, MADV_HUGEPAGE); }

void prefer_node(Pages range, int node) {
  constexpr long kPreferred = 1;  // MPOL_PREFERRED, which only libnuma and the kernel name
  constexpr size_t kWordBits = sizeof(unsigned long) * CHAR_BIT;
  std::vector<unsigned long> mask(node / kWordBits + 1);
  mask.back() = 1UL << node % kWordBits;
  const std::span<std::byte> pages = aligned(range);
  // The kernel reads one bit fewer than it is told to.
  syscall(SYS_mbind, pages.data(), pages.size(), kPreferred, mask.data(),
          mask.size() * kWordBits + 1, 0L);
}

void preload(Pages range_of_file) {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which glibc names only from 2.35 on
  advise(range_of_file, kPopulateRead);
}

void evict(Pages range_of_file) { advise(range_of_file, MADV_DONTNEED); }

}  // namespace suri::os
