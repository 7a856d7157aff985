#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace suri {

/// Every failure that a file, a setting, a request or the machine can cause. The message names the
/// cause and is fit to show to the user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace suri
#pragma GCC visibility pop
