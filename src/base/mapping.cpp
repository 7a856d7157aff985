#include "base/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"

namespace suri {

Mapping::Mapping(Mapping&& other) noexcept
    : bytes_(std::exchange(other.bytes_, {})), is_file_(other.is_file_) {}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  std::swap(is_file_, other.is_file_);
  return *this;
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Mapping Mapping::of_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail("cannot open {}: {}", path.string(), system_error_text());
  struct stat status {};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const size_t size = regular ? status.st_size : 0;
  void* start = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const std::string reason = system_error_text();
  close(descriptor);
  if (!regular) fail("cannot read {}: it is not a regular file", path.string());
  if (start == MAP_FAILED) fail("cannot map {}: {}", path.string(), reason);
  return {{static_cast<std::byte*>(start), size}, true};
}

Mapping Mapping::of_zeros(size_t size) {
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fail("cannot reserve {} of memory: {}", format_bytes(size), system_error_text());
  }
  return {{static_cast<std::byte*>(start), size}, false};
}

void Mapping::prefer_huge_pages(size_t from) const {
  if (from < bytes_.size()) madvise(bytes_.data() + from, bytes_.size() - from, MADV_HUGEPAGE);
}

void Mapping::preload(std::span<const std::byte> range) const {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which glibc names only from 2.35 on
  advise_file(range, kPopulateRead);
}

void Mapping::evict(std::span<const std::byte> range) const { advise_file(range, MADV_DONTNEED); }

void Mapping::advise_file(std::span<const std::byte> range, int advice) const {
  if (!is_file_ || range.empty()) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto offset = static_cast<size_t>(range.data() - bytes_.data());
  madvise(bytes_.data() + offset / page * page, range.size() + offset % page, advice);
}

}  // namespace suri
