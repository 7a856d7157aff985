#include "hub/conversions.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.h"
#include "hub/checkpoint_files.h"
#include "hub/digest.h"
#include "hub/files.h"
#include "hub/settings.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

/// Raise it when conversion starts to write something else, and every model is converted afresh.
constexpr std::string_view kLayoutPrefix = "v2-";
constexpr std::string_view kOutdatedPrefix = "v1-";

constexpr const char* kUntypedSlot = "own-precision";

/// A missing file is older than any other.
bool is_older(const fs::path& file, const fs::path& other) {
  return os::FileStatus::of(file).modified < os::FileStatus::of(other).modified;
}

}  // namespace

std::string repository_version(std::string commit, const Files& files) {
  for (const std::string& file : side_files(files)) commit += ' ' + file;
  return commit;
}

/// The start of a folder's name, cut between characters.
std::string short_name(const fs::path& folder) {
  const std::string name = name_of(folder);
  size_t size = std::min<size_t>(name.size(), 128);
  while (size > 0 && (name[size] & 0xC0) == 0x80) --size;
  return name.substr(0, size);
}

std::string folder_origin(const fs::path& folder) {
  return format("folder--{}--{}", short_name(folder), fingerprint(os::to_text(folder)));
}

ConversionSlot::ConversionSlot(const std::string& origin, const std::string& name,
                               const std::string& type)
    : type_(type),
      // No tag can spell the name of the untyped slot, or leave the folder.
      folder_(within(conversion_cache(), origin + '/' + (type.empty() ? kUntypedSlot : type))),
      file_name_(name + (type.empty() ? "" : "-") + type + ".gguf") {}

std::vector<ConversionSlot> ConversionSlot::all_of(const std::string& origin,
                                                   const std::string& name) {
  std::vector<ConversionSlot> slots;
  for (const fs::path& folder : subfolders(within(conversion_cache(), origin))) {
    slots.emplace_back(origin, name, type_of(folder));
  }
  return slots;
}

std::string ConversionSlot::type_of(const fs::path& folder) {
  return name_of(folder) == kUntypedSlot ? "" : name_of(folder);
}

bool ConversionSlot::is_outdated(const fs::path& stamp) {
  return name_of(stamp).starts_with(kOutdatedPrefix);
}

fs::path ConversionSlot::file(std::string_view prefix, const std::string& version) const {
  return within(folder_, std::string(prefix) + fingerprint(version) + '/' + file_name_);
}

std::vector<fs::path> ConversionSlot::files() const {
  std::vector<fs::path> found;
  for (const fs::path& stamp : subfolders(folder_)) {
    for (const std::string& name : {file_name_, "mmproj-" + file_name_}) {
      if (os::is_regular_file(within(stamp, name))) found.push_back(within(stamp, name));
    }
  }
  return found;
}

std::optional<fs::path> ConversionSlot::find(const std::string& version) const {
  fs::path path = file(kLayoutPrefix, version);
  if (os::is_regular_file(path)) return path;
  return std::nullopt;
}

std::optional<fs::path> ConversionSlot::find_any_version() const {
  for (const std::string_view prefix : {kLayoutPrefix, kOutdatedPrefix}) {
    std::optional<fs::path> newest;
    for (const fs::path& stamp : subfolders(folder_)) {
      const fs::path path = within(stamp, file_name_);
      if (!name_of(stamp).starts_with(prefix) || !os::is_regular_file(path)) continue;
      if (!newest || is_older(*newest, path)) newest = path;
    }
    if (newest) return newest;
  }
  return std::nullopt;
}

bool ConversionSlot::has_conversion_of(const std::string& commit, Files files) const {
  if (find(repository_version(commit, files))) return true;
  // The earlier converter did not read these.
  for (const char* name : {kSentenceConfig, kPreprocessorConfig, kProcessorConfig})
    files.erase(name);
  for (const char* name : kRareSideFiles) files.erase(name);
  return os::is_regular_file(file(kOutdatedPrefix, repository_version(commit, files)));
}

fs::path ConversionSlot::fill(const std::string& version, const fs::path& checkpoint,
                              const Converter& converter) const {
  fs::path output = file(kLayoutPrefix, version);
  if (find(version)) {
    remove_older_than(output);
    return output;
  }
  converter.check(checkpoint / kConfig, type_);

  bool has_waited = false;
  const os::File held = lock_file(lock(), [&] {
    if (!std::exchange(has_waited, true))
      inform("waiting for another conversion of {}", file_name_);
  });
  if (find(version)) return output;
  os::remove_all(output.parent_path());  // whatever a killed conversion left
  os::create_directories(output.parent_path());
  converter.convert(checkpoint, output, type_);

  remove_stamps(
      [&](const fs::path& stamp) { return stamp != output.parent_path() && !is_outdated(stamp); });
  return output;
}

void ConversionSlot::remove_outdated() const { remove_stamps(is_outdated); }

void ConversionSlot::remove_older_than(const fs::path& file) const {
  remove_stamps([&](const fs::path& stamp) {
    // A stamp without its model may be one that another process is filling.
    const fs::path model = within(stamp, file_name_);
    return !is_outdated(stamp) && os::is_regular_file(model) && is_older(model, file);
  });
}

void ConversionSlot::remove_stamps(const std::function<bool(const fs::path&)>& test) const {
  for (const fs::path& stamp : subfolders(folder_)) {
    if (!test(stamp)) continue;
    std::error_code in_use;
    os::remove(within(stamp, file_name_), in_use);
    if (!in_use) os::remove_all(stamp, in_use);
  }
}

}  // namespace suri::hub
