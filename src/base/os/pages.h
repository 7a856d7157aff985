#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

/// Ranges of address space. `Mapping` owns them, and says what each request is good for.
namespace suri::os {

class File;
using Pages = std::span<const std::byte>;

/// For reading only. Neither this nor the next takes a `size` of zero.
std::span<std::byte> map_file(const File& file, size_t size);
/// A page of these may be touched only after `commit`, or read under a `FaultGuard`.
std::span<std::byte> reserve_zeros(size_t size);
/// Has the system promise memory for `range`, or throws. Only Windows makes such promises.
void commit(Pages range_of_zeros);
void unmap(Pages whole);

/// Whether all pages are of 4 KiB, even after `prefer_huge_pages`.
bool has_only_small_pages();

/// Advice, which the system may ignore. It applies to every page that `range` touches.
void prefer_huge_pages(Pages range);
void prefer_node(Pages range, int node);
void preload(Pages range_of_file);
void expect_scattered_reads(Pages range_of_file);
void evict(Pages range_of_file);

/// Keeps `range` out of swap, or says why it cannot and what would help.
std::optional<std::string> lock_in_memory(Pages range);

}  // namespace suri::os
