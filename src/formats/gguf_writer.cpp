#include "formats/gguf_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <cassert>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "formats/bytes.h"
#include "formats/gguf.h"

namespace suri {
namespace {

/// A file that takes its name only when it is complete. Until then it has none, so that nothing is
/// left however the process ends, or a temporary one where the file system needs it.
class PendingFile {
 public:
  PendingFile(std::filesystem::path target, uint64_t size) : target_(std::move(target)) {
    std::error_code unknown;
    const auto status = std::filesystem::status(target_, unknown);
    if (exists(status) && !is_regular_file(status)) {
      fail("cannot write {}: it exists and is not a regular file", target_.string());
    }
    const std::filesystem::path folder = target_.parent_path() / ".";
    const auto space = std::filesystem::space(folder, unknown);
    if (space.capacity > 0 && space.free < size) {
      fail("cannot write {}: it needs {}, and the disk has {} free", target_.string(),
           format_bytes(size), format_bytes(space.free));
    }
    descriptor_ = open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    if (descriptor_ >= 0 && access(descriptor_path().c_str(), F_OK) == 0) return;
    if (descriptor_ >= 0) close(descriptor_);
    take_temporary_name([this](const char* name) {
      descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      return descriptor_ >= 0;
    });
  }
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  ~PendingFile() {
    close(descriptor_);
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      check(written >= 0 || errno == EINTR);
      if (written > 0) bytes.remove_prefix(written);
    }
  }

  void publish() {
    check(fsync(descriptor_) == 0);
    if (temporary_.empty()) {
      // A link cannot replace an older file, as a rename can.
      take_temporary_name([source = descriptor_path()](const char* name) {
        return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
      });
    }
    check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
    temporary_.clear();
  }

 private:
  std::string descriptor_path() const { return suri::format("/proc/self/fd/{}", descriptor_); }

  /// Calls `create` with names beside the target until one is free.
  template <class Create>
  void take_temporary_name(const Create& create) {
    for (int attempt = 0; temporary_.empty(); ++attempt) {
      const std::filesystem::path name =
          target_.parent_path() / suri::format("suri-{}-{}.partial", getpid(), attempt);
      const bool created = create(name.c_str());
      check(created || errno == EEXIST);
      if (created) temporary_ = name;
    }
  }

  void check(bool succeeded) const {
    if (succeeded) return;
    const std::string reason = system_error_text();
    fail("cannot write {}: {}", target_.string(), reason);
  }

  std::filesystem::path target_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

uint64_t padded(uint64_t bytes) { return round_up(bytes, kGgufDefaultAlignment); }

}  // namespace

uint64_t PlannedTensor::bytes() const {
  int64_t values = 1;
  for (const int64_t size : shape) values *= size;
  return type_info(type).bytes(values);
}

void write_gguf(const std::filesystem::path& path, Metadata metadata,
                std::span<const PlannedTensor> tensors, const TensorProducer& produce) {
  for (const char* key : {"general.alignment", "split.no", "split.count", "split.tensors.count"}) {
    metadata.erase(key);
  }
  std::string header(kGgufMagic);
  append_number<uint32_t>(header, 3);
  append_number<uint64_t>(header, tensors.size());
  append_number<uint64_t>(header, metadata.size());
  metadata.encode(header);
  uint64_t offset = 0;
  for (const PlannedTensor& tensor : tensors) {
    append_string(header, tensor.name);
    append_number<uint32_t>(header, tensor.shape.size());
    for (size_t i = tensor.shape.size(); i > 0; --i) append_number(header, tensor.shape[i - 1]);
    append_number(header, tensor.type);
    append_number(header, offset);
    offset += padded(tensor.bytes());
  }
  header.resize(padded(header.size()));

  PendingFile file(path, header.size() + offset);
  file.append(header);
  for (size_t i = 0; i < tensors.size(); ++i) {
    uint64_t written = 0;
    produce(i, [&](std::span<const std::byte> bytes) {
      file.append(as_text(bytes));
      written += bytes.size();
    });
    assert(written == tensors[i].bytes());
    file.append(std::string(padded(written) - written, '\0'));
  }
  file.publish();
}

}  // namespace suri
