#include "engine/disk/prompt_folder.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <limits>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/format.h"
#include "base/os/draft_file.h"
#include "base/os/file_system.h"
#include "base/os/hash.h"
#include "engine/error_in.h"

namespace suri {
namespace {

constexpr const char* kFolderName = "suri-prompts";
constexpr const char* kLockName = "suri.lock";
/// Only the holder of the lock writes, so one name serves, and a kill leaves at most this file.
constexpr const char* kDraftName = "suri.draft";
/// At least the size of all entries, so that a write need not list them.
constexpr const char* kTotalName = "suri.total";

constexpr size_t kChecksumBytes = sizeof(Sha256);
constexpr size_t kNameDigits = 40;
/// What a smaller file counts as. It bounds the number of files.
constexpr uint64_t kLeastFileBytes = uint64_t{64} << 10;
/// A cache must not be what fills a disk.
constexpr uint64_t kSparedDiskBytes = uint64_t{256} << 20;
constexpr std::chrono::seconds kLockPatience{5};

template <class Bytes>
std::string_view as_characters(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// A file's name ends in a hash of its start, so no other file is ever taken for an entry.
std::string signed_file_name(std::string_view digits) {
  return format("{}-{}.page", digits, in_hexadecimal(os::sha256(digits).substr(0, 4)));
}

std::string entry_checksum(const Sha256& name, std::span<const std::byte> bytes) {
  os::Hash hash(os::Hash::Kind::sha256);
  hash.add(as_characters(name));
  hash.add(as_characters(bytes));
  return hash.digest();
}

uint64_t cost_of(const PromptFolder::Entry& entry) {
  return std::max<uint64_t>(entry.bytes.size() + kChecksumBytes, kLeastFileBytes);
}

os::File lock_folder(const os::Path& folder) {
  const auto deadline = std::chrono::steady_clock::now() + kLockPatience;
  while (std::chrono::steady_clock::now() < deadline) {
    if (std::optional<os::File> lock = os::File::try_lock(folder / kLockName)) {
      os::restrict_to_owner(folder / kLockName);
      return std::move(*lock);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  fail("another process keeps {} locked", os::to_text(folder));
}

}  // namespace

PromptFolder::PromptFolder(const std::filesystem::path& parent, uint64_t limit, bool is_read_only)
    : folder_(os::absolute(parent) / kFolderName), limit_(limit) {
  if (!is_read_only) create();
}

void PromptFolder::create() const {
  // A parent that is there already may be shared, as /tmp is, and stays as it is.
  if (const os::Path parent = folder_.parent_path(); !os::exists(parent)) {
    os::create_directories(parent);
    os::restrict_to_owner(parent);
  }
  if (os::is_symlink(folder_)) fail("{} is a link, and not a folder", os::to_text(folder_));
  os::create_directories(folder_);
  os::restrict_to_owner(folder_);
}

os::Path PromptFolder::path_of(const Sha256& name) const {
  const std::string digits = in_hexadecimal(as_characters(name).substr(0, kNameDigits / 2));
  return folder_ / os::to_path(signed_file_name(digits));
}

bool PromptFolder::has(const Sha256& name, uint64_t bytes) const {
  std::error_code missing;
  return os::file_size(path_of(name), missing) == bytes + kChecksumBytes && !missing;
}

bool PromptFolder::read(const Sha256& name, std::span<std::byte> bytes) const {
  std::string checksum(kChecksumBytes, '\0');
  const std::optional<std::string> error = error_in([&] {
    const os::File file = os::File::open_regular(path_of(name));
    file.read_at(0, {reinterpret_cast<char*>(bytes.data()), bytes.size()});
    file.read_at(bytes.size(), checksum);
  });
  return !error && checksum == entry_checksum(name, bytes);
}

void PromptFolder::remove(const Sha256& name) const {
  std::error_code ignored;
  os::remove(path_of(name), ignored);
}

void PromptFolder::mark_used(const Sha256& name, Time used) const {
  const os::Path path = path_of(name);
  std::error_code ignored;
  if (os::last_write_time(path, ignored) < used) os::set_last_write_time(path, used, ignored);
}

void PromptFolder::write(std::span<const Entry> entries) const {
  create();  // the user may have deleted it
  const os::File lock = lock_folder(folder_);
  std::vector<Entry> wanted;
  uint64_t added = 0;
  for (const Entry& entry : entries) {
    if (cost_of(entry) > limit_ || has(entry.name, entry.bytes.size())) continue;
    added += cost_of(wanted.emplace_back(entry));
  }
  if (wanted.empty()) return;

  uint64_t total = noted_total();
  if (total > limit_ || total + added > limit_) {
    // Listing the folder is slow, so a tenth more is freed than is needed now.
    const uint64_t usual = limit_ - limit_ / 10;
    total = evict(usual - std::min(usual, added), std::ranges::max(wanted, {}, &Entry::used).used);
  }
  if (os::space(folder_).available < added + kSparedDiskBytes) {
    fail("the disk of {} is nearly full", os::to_text(folder_));
  }
  size_t fitting = 0;
  while (fitting < wanted.size() && total + cost_of(wanted[fitting]) <= limit_) {
    total += cost_of(wanted[fitting++]);
  }
  note_total(total);  // first, so that a kill can only leave it too high
  for (const auto& [name, bytes, used] : std::span(wanted).first(fitting)) {
    put(path_of(name), as_characters(bytes), entry_checksum(name, bytes), used);
  }
}

void PromptFolder::tidy() const {
  const os::File lock = lock_folder(folder_);
  note_total(evict(limit_, Time::max()));
}

uint64_t PromptFolder::evict(uint64_t wanted_total, Time before) const {
  struct Found {
    Time used;
    uint64_t cost;
    os::Path path;
  };
  std::vector<Found> files;
  uint64_t total = 0;
  // Otherwise entries from before the clock was set back would never go.
  const Time future = Time::clock::now() + std::chrono::minutes(1);
  for (os::Path& path : os::list_folder(folder_)) {
    const std::string name = os::to_text(path.filename());
    if (name != signed_file_name(name.substr(0, kNameDigits))) continue;
    std::error_code gone;
    const uint64_t cost = std::max(os::file_size(path, gone), kLeastFileBytes);
    if (gone) continue;
    const Time used = os::last_write_time(path, gone);
    files.push_back({used > future ? Time::min() : used, cost, std::move(path)});
    total += cost;
  }
  std::ranges::sort(files, {}, &Found::used);
  for (const auto& [used, cost, path] : files) {
    if (total <= wanted_total || used >= before) break;
    std::error_code in_use;
    os::remove(path, in_use);
    if (!in_use) total -= cost;
  }
  return total;
}

uint64_t PromptFolder::noted_total() const {
  uint64_t total = std::numeric_limits<uint64_t>::max();  // which has the folder listed
  std::array<char, 24> digits{};
  if (!error_in([&] { os::File::open_regular(folder_ / kTotalName).read_at(0, digits); })) {
    std::from_chars(digits.data(), digits.data() + digits.size(), total);
  }
  return total;
}

void PromptFolder::note_total(uint64_t total) const {
  put(folder_ / kTotalName, format("{}\n", total), "", Time::clock::now());
}

/// Nothing waits for the disk. A file that a power cut leaves incomplete fails its checksum.
void PromptFolder::put(const os::Path& path, std::string_view bytes, std::string_view checksum,
                       Time used) const {
  const os::Path draft = folder_ / kDraftName;
  std::error_code ignored;
  os::remove(draft);
  try {
    const os::DraftFile file(path, os::DraftFile::Resumable{draft});
    os::restrict_to_owner(draft);
    file.append(bytes);
    file.append(checksum);
  } catch (...) {
    os::remove(draft, ignored);
    throw;
  }
  os::set_last_write_time(draft, used, ignored);
  os::rename(draft, path);
}

}  // namespace suri
