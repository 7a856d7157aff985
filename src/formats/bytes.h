#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"

namespace suri {

static_assert(std::endian::native == std::endian::little, "model files are little-endian");

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Takes numbers and strings from the front of a file's header, and throws at its end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }
  /// Whether it has thrown for want of more bytes.
  bool has_run_out() const { return has_run_out_; }

  std::string_view take(uint64_t count, uint64_t bytes_each = 1) {
    has_run_out_ = count > rest_.size() / bytes_each;
    if (has_run_out_) fail("the header is cut short or damaged");
    const std::string_view taken = rest_.substr(0, count * bytes_each);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  /// A 64-bit length, then that many bytes.
  std::string_view string() { return take(number<uint64_t>()); }

 private:
  std::string_view rest_;
  bool has_run_out_ = false;
};

template <class T>
void append_number(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void append_string(std::string& bytes, std::string_view text) {
  append_number<uint64_t>(bytes, text.size());
  bytes += text;
}

/// The start of `text`, cut between characters, for messages about names of any length.
inline std::string abridged(std::string_view text) {
  size_t size = 80;
  if (text.size() <= size) return std::string(text);
  while (size > 0 && (text[size] & 0xC0) == 0x80) --size;
  return std::string(text.substr(0, size)) + "...";
}

}  // namespace suri
