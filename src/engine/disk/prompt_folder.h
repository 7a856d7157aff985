#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "engine/spans.h"

namespace suri {

/// The files of the prompt cache, which any number of threads, models and processes may share.
///
/// An entry is one file: its bytes, and then a checksum of those and of its name. Its modification
/// time says when it was last used. Writers take turns under a lock, and readers need none.
class PromptFolder {
 public:
  using Time = std::filesystem::file_time_type;
  struct Entry {
    Sha256 name{};
    std::span<const std::byte> bytes;
    Time used;
  };

  /// Makes a private folder inside `parent`, unless it is only to be read. It may throw.
  PromptFolder(const std::filesystem::path& parent, uint64_t limit, bool is_read_only);

  /// Whether there is a file of that name and size. It may still be damaged.
  bool has(const Sha256& name, uint64_t bytes) const;
  /// False if the entry is missing or damaged.
  bool read(const Sha256& name, std::span<std::byte> bytes) const;
  void remove(const Sha256& name) const;
  /// Its time never moves back.
  void mark_used(const Sha256& name, Time used) const;

  // These two throw if the folder cannot be written to.

  /// Makes room by removing entries that were used earlier, and writes those that then fit.
  void write(std::span<const Entry> entries) const;
  /// Removes what a killed process has left, and whatever is over the limit.
  void tidy() const;

 private:
  std::filesystem::path path_of(const Sha256& name) const;
  void create() const;
  /// These need the lock. Eviction spares what has been used since `before`, and returns the bytes
  /// that are left.
  uint64_t evict(uint64_t wanted_total, Time before) const;
  uint64_t noted_total() const;
  void note_total(uint64_t total) const;
  void put(const std::filesystem::path& path, std::string_view bytes, std::string_view checksum,
           Time used) const;

  std::filesystem::path folder_;
  uint64_t limit_;
};

}  // namespace suri
