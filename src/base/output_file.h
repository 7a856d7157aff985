#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace suri {

/// What a job reads. A folder stands for the weights and settings of the checkpoint in it, and a
/// path that names nothing is passed over.
using InputFiles = std::vector<std::filesystem::path>;

/// Throws if `target` is one of `inputs`, under any name or link.
void refuse_input_as_output(const std::filesystem::path& target, const InputFiles& inputs);

/// Throws for that, and for any other `target` that `OutputFile` would refuse. It changes nothing,
/// so a job can ask before its long work.
void check_output(const std::filesystem::path& target, const InputFiles& inputs = {});

/// A file that appears whole and durable, at `publish`, or not at all. Until then it has no name,
/// so nothing is left however the process ends. A file system without O_TMPFILE gets a
/// "suri-*.partial" file beside the target.
///
/// A symbolic link is written through. A replaced file keeps its permissions, and its owner if this
/// process may set that. A folder, a read-only file and a blob of the download cache are refused.
/// A pipe, a character device or a name such as /dev/stdout is a stream, and is written in place.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& target, const InputFiles& inputs = {});
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  bool is_stream() const { return destination_.empty(); }
  /// Throws if the disk has less than `bytes` free.
  void require_room(uint64_t bytes) const;
  void append(std::string_view bytes);
  /// Not for a stream.
  void overwrite(uint64_t offset, std::string_view bytes);
  void publish();

  /// Makes Ctrl-C and its like remove a "suri-*.partial" file. It takes over those signals, so it
  /// is for a program that writes one file at a time, and not for the library.
  static void clean_up_on_signals();

 private:
  void open_stream();
  void open_draft();
  void copy_permissions() const;
  bool link_as(const std::filesystem::path& name) const;
  template <class Create>
  void take_temporary_name(const Create& create);
  void forget_temporary_name();

  /// As the caller spelled it.
  std::filesystem::path target_;
  /// Where its links lead. Empty for a stream.
  std::filesystem::path destination_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

}  // namespace suri
