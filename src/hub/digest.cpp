#include "hub/digest.h"

#include <vector>

#include "base/format.h"

namespace suri::hub {

Digest Digest::sha256() {
  Digest digest;
  SHA256_Init(&digest.state_.emplace<SHA256_CTX>());
  return digest;
}

Digest Digest::git_blob(uint64_t size) {
  Digest digest;
  SHA1_Init(&digest.state_.emplace<SHA_CTX>());
  digest.add(format("blob {}", size) + '\0');
  return digest;
}

void Digest::add(std::string_view bytes) {
  if (auto* sha256 = std::get_if<SHA256_CTX>(&state_)) {
    SHA256_Update(sha256, bytes.data(), bytes.size());
  } else {
    SHA1_Update(&std::get<SHA_CTX>(state_), bytes.data(), bytes.size());
  }
}

std::string Digest::hex() const {
  auto state = state_;
  std::vector<unsigned char> bytes(SHA256_DIGEST_LENGTH);
  if (auto* sha256 = std::get_if<SHA256_CTX>(&state)) {
    SHA256_Final(bytes.data(), sha256);
  } else {
    SHA1_Final(bytes.data(), &std::get<SHA_CTX>(state));
    bytes.resize(SHA_DIGEST_LENGTH);
  }
  std::string text;
  for (const unsigned byte : bytes) text += format("{:02x}", byte);
  return text;
}

std::string fingerprint(std::string_view text) {
  Digest digest = Digest::sha256();
  digest.add(text);
  return digest.hex().substr(0, 16);
}

}  // namespace suri::hub
