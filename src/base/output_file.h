#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "base/os/draft_file.h"

namespace suri {

/// What a job reads. A folder stands for the weights and settings of the checkpoint in it, and a
/// path that names nothing is passed over.
using InputFiles = std::vector<std::filesystem::path>;

/// Throws if `target` is one of `inputs`, under any name or link.
void refuse_input_as_output(const std::filesystem::path& target, const InputFiles& inputs);

/// Throws for that, and for any other `target` that `OutputFile` would refuse. It changes nothing,
/// so a job can ask before its long work.
void check_output(const std::filesystem::path& target, const InputFiles& inputs = {});

/// Where a job writes its result. A file appears whole or not at all: see `os::DraftFile`.
///
/// A symbolic link is written through. A folder, a read-only file and a blob of the download cache
/// are refused. A pipe, a character device or a name such as /dev/stdout is a stream, and is
/// written in place.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& target, const InputFiles& inputs = {});

  bool is_stream() const { return stream_.has_value(); }
  /// Throws if the disk has less than `bytes` free.
  void require_room(uint64_t bytes) const;
  void append(std::string_view bytes) { (draft_ ? *draft_ : stream_.value()).append(bytes); }
  /// Not for a stream.
  void overwrite(uint64_t offset, std::string_view bytes) {
    draft_.value().overwrite(offset, bytes);
  }
  void publish() {
    if (draft_) draft_->publish();
  }

 private:
  /// Where the target's links lead. Empty for a stream.
  std::filesystem::path destination_;
  std::optional<os::File> stream_;
  std::optional<os::DraftFile> draft_;
};

}  // namespace suri
