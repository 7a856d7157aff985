#include "base/os/pages.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <vector>

#include "base/error.h"
#include "base/os/file.h"
#include "base/os/linux/calls.h"

namespace suri::os {
namespace {

/// `range`, from the start of its first page.
std::span<std::byte> aligned(Pages range) {
  const size_t lead = reinterpret_cast<uintptr_t>(range.data()) % sysconf(_SC_PAGESIZE);
  return {const_cast<std::byte*>(range.data()) - lead, range.size() + lead};
}

void advise(Pages range, int advice) {
  const std::span<std::byte> pages = aligned(range);
  if (!range.empty()) madvise(pages.data(), pages.size(), advice);
}

}  // namespace

std::span<std::byte> map_file(const File& file, size_t size) {
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.handle(), 0);
  if (start == MAP_FAILED) fail("cannot map {}: {}", file.name(), last_error());
  return {static_cast<std::byte*>(start), size};
}

std::span<std::byte> map_zeros(size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    const std::string cause = last_error();
    fail("cannot reserve {} of memory: {}", format_bytes(size), cause);
  }
  return {static_cast<std::byte*>(start), size};
}

void unmap(Pages whole) { munmap(const_cast<std::byte*>(whole.data()), whole.size()); }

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

void expect_scattered_reads(Pages range_of_file) { advise(range_of_file, MADV_RANDOM); }

void evict(Pages range_of_file) { advise(range_of_file, MADV_DONTNEED); }

std::error_code lock_in_memory(Pages range) {
  if (mlock(range.data(), range.size()) == 0) return {};
  return {errno, std::generic_category()};
}

}  // namespace suri::os
