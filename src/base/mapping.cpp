#include "base/mapping.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/fault_guard.h"
#include "base/watched_file.h"

namespace suri {

Mapping::Mapping() = default;

Mapping::Mapping(Mapping&& other) noexcept { *this = std::move(other); }

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  std::swap(file_, other.file_);
  std::swap(guard_, other.guard_);
  return *this;
}

Mapping::~Mapping() {
  guard_.reset();  // before anything else can be given these addresses
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Mapping Mapping::of_file(const std::filesystem::path& path) {
  Mapping mapping;
  mapping.file_ = WatchedFile::open(path);
  WatchedFile& file = *mapping.file_;
  if (file.size() == 0) return mapping;
  void* start = mmap(nullptr, file.size(), PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (start == MAP_FAILED) fail("cannot map {}: {}", path.string(), system_error_text());
  mapping.bytes_ = {static_cast<std::byte*>(start), file.size()};
  mapping.guard_ = std::make_unique<FaultGuard>(mapping.bytes_, file.is_unreadable());
  return mapping;
}

Mapping Mapping::of_zeros(size_t size) {
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fail("cannot reserve {} of memory: {}", format_bytes(size), system_error_text());
  }
  Mapping mapping;
  mapping.bytes_ = {static_cast<std::byte*>(start), size};
  return mapping;
}

void Mapping::check_unchanged() const {
  if (file_) file_->check_unchanged();
}

void Mapping::prefer_huge_pages(size_t from) const {
  if (from < bytes_.size()) madvise(bytes_.data() + from, bytes_.size() - from, MADV_HUGEPAGE);
}

void Mapping::prefer_node(int node, size_t from, size_t size) const {
  constexpr long kPreferred = 1;  // MPOL_PREFERRED, which only libnuma and the kernel name
  constexpr size_t kWordBits = sizeof(unsigned long) * CHAR_BIT;
  std::vector<unsigned long> mask(node / kWordBits + 1);
  mask.back() = 1UL << node % kWordBits;
  // The kernel reads one bit fewer than it is told to.
  syscall(SYS_mbind, bytes_.data() + from, size, kPreferred, mask.data(),
          mask.size() * kWordBits + 1, 0L);
}

void Mapping::preload(std::span<const std::byte> range) const {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which glibc names only from 2.35 on
  advise_file(range, kPopulateRead);
}

void Mapping::evict(std::span<const std::byte> range) const { advise_file(range, MADV_DONTNEED); }

void Mapping::advise_file(std::span<const std::byte> range, int advice) const {
  if (!file_ || range.empty()) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto offset = static_cast<size_t>(range.data() - bytes_.data());
  madvise(bytes_.data() + offset / page * page, range.size() + offset % page, advice);
}

}  // namespace suri
