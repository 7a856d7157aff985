// A file is named by a hash of its question. It holds a checksum of its name and its answer, a
// space, and the answer.

#include "runtime/findings.h"

#include <chrono>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/os/file_system.h"
#include "base/os/hash.h"
#include "base/output_file.h"
#include "suri/cancel.h"

namespace suri {
namespace {

constexpr size_t kFindingDigits = 32;
constexpr uint64_t kLargestFinding = 4096;

std::string finding_hash(std::string_view text) {
  return in_hexadecimal(os::sha256(text)).substr(0, kFindingDigits);
}

std::string finding_text(const std::string& name, const std::string& answer) {
  return finding_hash(name + answer) + " " + answer;
}

/// The answers that could not be written, by path. A plan and its load must still agree.
struct UnwrittenFindings {
  static UnwrittenFindings& get() {
    static UnwrittenFindings all;
    return all;
  }

  std::mutex mutex;
  std::map<std::filesystem::path, std::string> answers;
};

/// Nothing if there can be no lock, or if its holder seems to have been stopped.
std::optional<os::File> wait_for_turn(const std::filesystem::path& folder) {
  constexpr std::chrono::milliseconds kPause{50};
  constexpr int kMostPauses = 600;
  if (folder.empty()) return std::nullopt;
  std::error_code ignored;
  os::create_directories(folder, ignored);
  for (int pauses = 0; pauses < kMostPauses; ++pauses) {
    try {
      if (auto lock = os::File::try_lock(folder / os::to_path("timing.lock"))) return lock;
    } catch (const Error&) {
      break;
    }
    CancelScope::check();
    std::this_thread::sleep_for(kPause);
  }
  return std::nullopt;
}

}  // namespace

Findings::Findings(std::filesystem::path folder, std::string context)
    : folder_(std::move(folder)), context_(std::move(context)) {}

std::string Findings::answer(std::string_view question, const Find& find) const {
  if (!context_) return find();
  const std::string name = file_name(question);
  if (std::optional<std::string> known = recall(name)) return std::move(*known);
  std::string found = find();
  keep(name, found);
  return found;
}

std::string Findings::timed_answer(std::string_view question, const Find& find) const {
  if (!context_) return find();
  if (std::optional<std::string> known = recall(file_name(question))) return std::move(*known);
  static std::mutex one_thread;  // for where there is no lock file
  const std::lock_guard thread_turn(one_thread);
  const std::optional<os::File> process_turn = wait_for_turn(folder_);
  return answer(question, find);
}

std::string Findings::file_name(std::string_view question) const {
  return finding_hash(format("{}\n{}", context_.value_or(""), question));
}

std::optional<std::string> Findings::recall(const std::string& name) const {
  const std::filesystem::path path = folder_ / os::to_path(name);
  {
    auto& [mutex, answers] = UnwrittenFindings::get();
    const std::lock_guard lock(mutex);
    if (const auto known = answers.find(path); known != answers.end()) return known->second;
  }
  if (folder_.empty()) return std::nullopt;
  try {
    const os::File file = os::File::open_regular(path);
    const uint64_t size = file.status().bytes;
    if (size <= kFindingDigits || size > kLargestFinding) return std::nullopt;
    std::string text(size, '\0');
    file.read_at(0, text);
    std::string answer = text.substr(kFindingDigits + 1);
    if (text != finding_text(name, answer)) return std::nullopt;
    return answer;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void Findings::keep(const std::string& name, const std::string& answer) const {
  const std::filesystem::path path = folder_ / os::to_path(name);
  const auto write = [&] {
    std::error_code ignored;
    os::create_directories(folder_, ignored);
    if (os::exists(path, ignored) && !os::is_regular_file(path, ignored)) return false;
    try {
      OutputFile file(path);
      file.append(finding_text(name, answer));
      file.publish();
      return true;
    } catch (const std::runtime_error&) {  // ours, or the file system's
      return false;
    }
  };
  if (!folder_.empty() && write()) return;
  auto& [mutex, answers] = UnwrittenFindings::get();
  const std::lock_guard lock(mutex);
  answers.emplace(path, answer);
}

}  // namespace suri
