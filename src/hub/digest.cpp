#include "hub/digest.h"

#include "base/format.h"

namespace suri::hub {

Digest Digest::sha256() { return Digest(os::Hash::Kind::sha256); }

Digest Digest::git_blob(uint64_t size) {
  Digest digest(os::Hash::Kind::sha1);
  digest.add(suri::format("blob {}", size) + '\0');
  return digest;
}

std::string Digest::hex() const { return in_hexadecimal(hash_.digest()); }

std::string fingerprint(std::string_view text) {
  Digest digest = Digest::sha256();
  digest.add(text);
  return digest.hex().substr(0, 16);
}

}  // namespace suri::hub
