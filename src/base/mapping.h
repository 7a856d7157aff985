#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace suri {

/// An owned range of address space: a read-only file, or zeroed memory.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  static Mapping of_file(const std::filesystem::path& path);
  /// Page-aligned zeros that take physical memory only as they are written.
  static Mapping of_zeros(size_t size);

  std::byte* data() const { return bytes_.data(); }
  std::span<const std::byte> bytes() const { return bytes_; }

  /// For memory that will be filled at once and then streamed through. `from` is a whole number of
  /// pages.
  void prefer_huge_pages(size_t from = 0) const;

  /// Maps the pages of a range of a file at once, which is quicker than a fault for each.
  void preload(std::span<const std::byte> range) const;

  /// Takes the pages that hold `range` out of this process's resident memory, if this is a file.
  /// Reading them again is safe.
  void evict(std::span<const std::byte> range) const;

 private:
  void advise_file(std::span<const std::byte> range, int advice) const;

  Mapping(std::span<std::byte> bytes, bool is_file) : bytes_(bytes), is_file_(is_file) {}

  std::span<std::byte> bytes_;
  bool is_file_ = false;
};

}  // namespace suri
