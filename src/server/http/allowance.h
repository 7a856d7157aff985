#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace suri::server {

/// What one of several clients may take of the `room` that the others leave: three quarters, and
/// never all of it unless it cannot be divided.
constexpr int64_t fair_part(int64_t room) { return room - (room + 2) / 4; }

class Allowances;

/// One client's use of something limited, such as bytes or places in a queue. Any thread may use
/// it.
class Allowance {
 public:
  /// One holder's part, which starts at zero and is given back on destruction.
  class Share {
   public:
    explicit Share(Allowance& allowance) : allowance_(allowance) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { resize(0); }

    /// Changes nothing, and returns false, if the client would grow past what it may have.
    bool try_resize(int64_t size);
    /// For what is already spent, and so cannot be refused.
    void resize(int64_t size);

    int64_t size() const { return size_; }
    const Allowance& allowance() const { return allowance_; }

   private:
    void set_size(int64_t size);

    Allowance& allowance_;
    int64_t size_ = 0;
  };

  explicit Allowance(Allowances& all) : all_(all) {}

  /// What the client may have while the others have nothing.
  int64_t limit() const;
  /// Whether `other` has the same limit, and is this client or would still have less after
  /// `growth`.
  bool yields_to(const Allowance& other, int64_t growth) const;

 private:
  Allowances& all_;
  int64_t used_ = 0;
};

/// A limit on all clients together. If there are several, each gets at most its `fair_part`.
class Allowances {
 public:
  Allowances(int64_t limit, bool several_clients)
      : limit_(limit), several_clients_(several_clients) {}

  /// For `client`, see `Access::client`. The result lasts as long as this does.
  Allowance& of(const std::string& client);

  int64_t limit() const { return limit_; }

 private:
  friend class Allowance;

  int64_t most_beside(int64_t others) const {
    return several_clients_ ? fair_part(limit_ - others) : limit_ - others;
  }

  int64_t limit_;
  bool several_clients_;
  /// Guards each client's count as well.
  std::mutex mutex_;
  int64_t used_ = 0;
  std::map<std::string, Allowance> clients_;
};

}  // namespace suri::server
