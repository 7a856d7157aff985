#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace suri::cli {

/// A file that appears whole, at `publish`, or not at all, even if a signal such as Ctrl-C ends the
/// program. Only one may exist at a time.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& target);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::string_view bytes);
  void overwrite(uint64_t offset, std::string_view bytes);
  void publish();

 private:
  void check(bool succeeded) const;

  std::filesystem::path target_;
  std::string temporary_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

}  // namespace suri::cli
