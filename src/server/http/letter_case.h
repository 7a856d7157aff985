#pragma once

#include <string>
#include <string_view>

namespace suri::server {

/// For the ASCII names that HTTP compares without regard to case.
inline std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

}  // namespace suri::server
