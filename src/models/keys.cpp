#include "models/keys.h"

#include <cmath>

#include <algorithm>
#include "base/error.h"

namespace suri::models {

int Keys::within(std::string_view key, std::optional<int64_t> value, std::optional<int> fallback,
                 int least) const {
  if (!value) {
    if (!fallback) fail("the key {} is missing", name(key));
    return *fallback;
  }
  if (*value < least || *value > kLargestSize) {
    fail("the key {} is {}, but should be from {} to {}", name(key), *value, least, kLargestSize);
  }
  return static_cast<int>(*value);
}

int Keys::size(std::string_view key, std::optional<int> fallback) const {
  return within(key, metadata_.integer(reading(key)), fallback, 1);
}

int Keys::count(std::string_view key, int fallback) const {
  return within(key, metadata_.integer(reading(key)), fallback, 0);
}

std::optional<int64_t> Keys::layer_entry(std::string_view key, int layer) const {
  if (!metadata_.is_array(reading(key))) return std::nullopt;
  const std::vector<int64_t> entries =
      metadata_.integers(reading(key)).value_or(std::vector<int64_t>{});
  if (layer >= std::ssize(entries)) {
    fail("the key {} has {} entries, which leaves none for layer {}", name(key), entries.size(),
         layer);
  }
  return entries[layer];
}

int Keys::layer_size(std::string_view key, int layer, std::optional<int> fallback) const {
  const std::optional<int64_t> entry = layer_entry(key, layer);
  return entry ? within(key, entry, fallback, 1) : size(key, fallback);
}

int Keys::largest_size(std::string_view key, std::optional<int> fallback) const {
  if (!metadata_.is_array(reading(key))) return size(key, fallback);
  const std::vector<int64_t> entries =
      metadata_.integers(name(key)).value_or(std::vector<int64_t>{});
  return within(key, entries.empty() ? 0 : std::ranges::max(entries), fallback, 1);
}

float Keys::positive(std::string_view key, std::optional<float> fallback) const {
  const std::optional<double> value = metadata_.real(reading(key));
  if (fallback && value.value_or(0) == 0) return *fallback;
  if (!value) fail("the key {} is missing", name(key));
  const auto narrow = static_cast<float>(*value);
  if (!std::isfinite(narrow) || narrow <= 0) {
    fail("the key {} is {}, but should be a finite number above 0", name(key), *value);
  }
  return narrow;
}

bool Keys::flag(std::string_view key, bool fallback) const {
  return metadata_.flag(reading(key)).value_or(fallback);
}

std::string_view Keys::text(std::string_view key, std::string_view fallback) const {
  return metadata_.text(reading(key)).value_or(fallback);
}

std::vector<std::string_view> Keys::texts(std::string_view key) const {
  return metadata_.texts(reading(key)).value_or(std::vector<std::string_view>());
}

}  // namespace suri::models
