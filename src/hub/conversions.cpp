#include "hub/conversions.h"

#include <utility>
#include <vector>

#include "base/log.h"
#include "hub/digest.h"
#include "hub/files.h"
#include "hub/settings.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

/// Raise it when conversion starts to write something else, and every model is converted afresh.
constexpr std::string_view kLayoutPrefix = "v1-";

constexpr const char* kUntypedSlot = "own-precision";

}  // namespace

ConversionSlot::ConversionSlot(const std::string& origin, const std::string& name,
                               const std::string& type)
    : type_(type),
      // No tag can spell the name of the untyped slot, or leave the folder.
      folder_(conversion_cache() / origin / (type.empty() ? kUntypedSlot : type)),
      file_name_(name + (type.empty() ? "" : "-") + type + ".gguf") {}

std::vector<ConversionSlot> ConversionSlot::all_of(const std::string& origin,
                                                   const std::string& name) {
  std::vector<ConversionSlot> slots;
  for (const fs::path& folder : subfolders(conversion_cache() / origin)) {
    slots.emplace_back(origin, name,
                       folder.filename() == kUntypedSlot ? "" : folder.filename().string());
  }
  return slots;
}

fs::path ConversionSlot::file(const std::string& version) const {
  return folder_ / (std::string(kLayoutPrefix) + fingerprint(version)) / file_name_;
}

std::optional<fs::path> ConversionSlot::find(const std::string& version) const {
  fs::path path = file(version);
  if (fs::is_regular_file(path)) return path;
  return std::nullopt;
}

std::optional<fs::path> ConversionSlot::find_any_version() const {
  for (const fs::path& stamp : subfolders(folder_)) {
    if (stamp.filename().string().starts_with(kLayoutPrefix) &&
        fs::is_regular_file(stamp / file_name_)) {
      return stamp / file_name_;
    }
  }
  return std::nullopt;
}

fs::path ConversionSlot::fill(const std::string& version, const fs::path& checkpoint,
                              const Converter& converter) const {
  fs::path output = file(version);
  if (find(version)) return output;
  converter.check(checkpoint / "config.json", type_);

  bool has_waited = false;
  const FileLock lock(folder_ / "lock", [&] {
    if (!std::exchange(has_waited, true))
      inform("waiting for another conversion of {}", file_name_);
  });
  if (find(version)) return output;
  fs::remove_all(output.parent_path());  // whatever a killed conversion left
  fs::create_directories(output.parent_path());
  converter.convert(checkpoint, output, type_);

  for (const fs::path& stamp : subfolders(folder_)) {
    std::error_code stays;
    if (stamp != output.parent_path()) fs::remove_all(stamp, stays);
  }
  return output;
}

}  // namespace suri::hub
