#include "base/os/pages.h"

#include "base/error.h"
#include "base/os/windows/calls.h"

namespace suri::os {
namespace {

void* start_of(Pages range) { return const_cast<std::byte*>(range.data()); }

}  // namespace

std::span<std::byte> map_file(const File& file, size_t size) {
  const Handle section(CreateFileMappingW(handle_of(file), nullptr, PAGE_READONLY, 0, 0, nullptr));
  void* start = section ? MapViewOfFile(section.get(), FILE_MAP_READ, 0, 0, size) : nullptr;
  if (start == nullptr) fail("cannot map {}: {}", file.name(), last_error().message());
  return {static_cast<std::byte*>(start), size};
}

std::span<std::byte> reserve_zeros(size_t size) {
  void* start = VirtualAlloc(nullptr, size, MEM_RESERVE, PAGE_READWRITE);
  if (start == nullptr) {
    const std::string cause = last_error().message();
    fail("cannot reserve {} of memory: {}", format_bytes(size), cause);
  }
  return {static_cast<std::byte*>(start), size};
}

void commit(Pages range_of_zeros) {
  const size_t size = range_of_zeros.size();
  if (VirtualAlloc(start_of(range_of_zeros), size, MEM_COMMIT, PAGE_READWRITE) != nullptr) return;
  const std::string cause = last_error().message();
  fail("cannot take {} of memory: {}; close other programs, or enlarge the paging file",
       format_bytes(size), cause);
}

void unmap(Pages whole) {
  // A `FaultGuard` may have put zeros in place of a file.
  MEMORY_BASIC_INFORMATION region{};
  VirtualQuery(whole.data(), &region, sizeof region);
  if (region.Type == MEM_MAPPED) {
    UnmapViewOfFile(whole.data());
  } else {
    VirtualFree(start_of(whole), 0, MEM_RELEASE);
  }
}

// Windows gives large pages only to a process with a privilege, and never after the fact.
bool has_only_small_pages() { return true; }

void prefer_huge_pages(Pages /*range*/) {}

// A node can be asked for only while reserving. Each page comes from the node that first writes it.
void prefer_node(Pages /*range*/, int /*node*/) {}

void preload(Pages range_of_file) {
  WIN32_MEMORY_RANGE_ENTRY range{start_of(range_of_file), range_of_file.size()};
  if (!range_of_file.empty()) PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
}

// Windows reads only a few pages around a fault in any case.
void expect_scattered_reads(Pages /*range_of_file*/) {}

void evict(Pages range_of_file) {
  // Unlocking what is not locked takes it out of the working set.
  if (!range_of_file.empty()) VirtualUnlock(start_of(range_of_file), range_of_file.size());
}

std::optional<std::string> lock_in_memory(Pages range) {
  if (range.empty()) return std::nullopt;
  // A process may lock a little less than the least size of its working set.
  constexpr size_t kMargin = size_t{1} << 20;
  const size_t more = range.size() + kMargin;
  HANDLE process = GetCurrentProcess();
  SIZE_T least = 0;
  SIZE_T most = 0;
  if (VirtualLock(start_of(range), range.size()) ||
      (GetProcessWorkingSetSize(process, &least, &most) &&
       SetProcessWorkingSetSize(process, least + more, most + more) &&
       VirtualLock(start_of(range), range.size()))) {
    return std::nullopt;
  }
  return last_error().message() + "; close other programs";
}

}  // namespace suri::os
