#include "server/http/allowance.h"

namespace suri::server {

bool Allowance::Share::try_resize(int64_t size) {
  Allowances& all = allowance_.all_;
  const std::lock_guard lock(all.mutex_);
  const int64_t most = all.most_beside(all.used_ - allowance_.used_);
  if (size > size_ && allowance_.used_ + size - size_ > most) return false;
  set_size(size);
  return true;
}

void Allowance::Share::resize(int64_t size) {
  const std::lock_guard lock(allowance_.all_.mutex_);
  set_size(size);
}

void Allowance::Share::set_size(int64_t size) {
  allowance_.used_ += size - size_;
  allowance_.all_.used_ += size - size_;
  size_ = size;
}

int64_t Allowance::limit() const { return all_.most_beside(0); }

bool Allowance::yields_to(const Allowance& other, int64_t growth) const {
  const std::lock_guard lock(all_.mutex_);
  return &all_ == &other.all_ && (this == &other || used_ > other.used_ + growth);
}

Allowance& Allowances::of(const std::string& client) {
  const std::lock_guard lock(mutex_);
  return clients_.try_emplace(client, *this).first->second;
}

}  // namespace suri::server
