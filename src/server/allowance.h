#pragma once

#include <atomic>
#include <cstdint>

namespace suri::server {

/// An amount of something, such as bytes or places in a queue, that requests on any thread share.
class Allowance {
 public:
  /// One holder's part, which starts at zero and is given back on destruction.
  class Share {
   public:
    explicit Share(Allowance& whole) : whole_(whole) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { resize(0); }

    /// Changes nothing, and returns false, if the shares would grow past the limit.
    bool try_resize(int64_t size) {
      const int64_t growth = size - size_;
      int64_t used = whole_.used_;
      do {
        if (growth > 0 && used + growth > whole_.limit_) return false;
      } while (!whole_.used_.compare_exchange_weak(used, used + growth));
      size_ = size;
      return true;
    }

    /// For what is already spent, and so cannot be refused.
    void resize(int64_t size) {
      whole_.used_ += size - size_;
      size_ = size;
    }

   private:
    Allowance& whole_;
    int64_t size_ = 0;
  };

  explicit Allowance(int64_t limit) : limit_(limit) {}

  int64_t limit() const { return limit_; }

 private:
  int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace suri::server
