#include "text/chat/syntax.h"

namespace suri::chat {

uint64_t extend_hash(uint64_t hash, std::string_view bytes) {
  for (const char byte : bytes) {
    hash = (hash + static_cast<uint8_t>(byte) + 1) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  return hash;
}

std::string call_id(uint64_t history, bool is_short) {
  constexpr std::string_view kAlphabet =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::string id = is_short ? "" : "call_";
  for (int length = is_short ? 9 : 16; length > 0; --length) {
    history = extend_hash(history, "id");
    id += kAlphabet[history % kAlphabet.size()];
  }
  return id;
}

std::vector<std::string> markers(const ThoughtSyntax& thought) {
  return {std::string(thought.opener), std::string(thought.closer)};
}

std::vector<std::string> markers(const CallSyntax& call) {
  std::vector<std::string> all = {std::string(call.opener)};
  if (call.body == CallBody::json || call.body == CallBody::xml) all.emplace_back(call.closer);
  if (call.body == CallBody::name_then_json) {
    all.emplace_back(kCallIdMarker);
    all.emplace_back(kArgumentsMarker);
  }
  return all;
}

}  // namespace suri::chat
