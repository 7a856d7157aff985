#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace suri {

/// What suri has found out about devices, kept between runs in a small file for each question. A
/// folder that is missing, damaged or read-only is no error: the answer is then found again, once
/// in each process. Threads and processes may share a folder.
class Findings {
 public:
  /// Keeps nothing.
  Findings() = default;
  /// `context` is part of every question, and names at least the build. An empty `folder` keeps
  /// answers only in this process.
  Findings(std::filesystem::path folder, std::string context);

  using Find = std::function<std::string()>;

  /// The answer that is kept, or else `find()`, which is then kept. What that throws is not.
  std::string answer(std::string_view question, const Find& find) const;
  /// The same, for an answer that depends on the clock. Only one is sought at a time, so they do
  /// not disturb one another, and all who ask get the first.
  std::string timed_answer(std::string_view question, const Find& find) const;

  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::string file_name(std::string_view question) const;
  std::optional<std::string> recall(const std::string& name) const;
  void keep(const std::string& name, const std::string& answer) const;

  std::filesystem::path folder_;
  std::optional<std::string> context_;
};

}  // namespace suri
