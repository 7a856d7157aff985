#pragma once

// These functions are deprecated in favour of EVP, which would link megabytes of providers. They
// take 40 KiB, and still use the processor's SHA instructions.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

namespace suri::hub {

class Digest {
 public:
  /// Names an LFS file.
  static Digest sha256();
  /// Names any other file: git's SHA-1 of a header and the `size` bytes.
  static Digest git_blob(uint64_t size);

  void add(std::string_view bytes);
  std::string hex() const;

 private:
  std::variant<SHA256_CTX, SHA_CTX> state_;
};

/// 16 hexadecimal digits that stand for `text` in a folder's name.
std::string fingerprint(std::string_view text);

}  // namespace suri::hub
