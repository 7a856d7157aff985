#include "runtime/device_choice.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/plain_text.h"
#include "suri/setting.h"

namespace suri {
namespace {

bool has_uuid(const Card& card) { return card.info.uuid != GpuInfo().uuid; }

}  // namespace

DeviceName DeviceName::parse(std::string_view text) {
  DeviceName name;
  name.kind = lower_case(text);
  constexpr std::string_view kCpuPrefix = "cpu:";
  if (name.kind.starts_with(kCpuPrefix) && name.kind != kCpuPrefix) {
    return {.kind = "cpu", .instruction_set = std::string(text.substr(kCpuPrefix.size()))};
  }
  const size_t digits = text.find_last_not_of("0123456789") + 1;
  if (int index = 0;
      std::from_chars(text.data() + digits, text.data() + text.size(), index).ec == std::errc()) {
    name.index = index;
    name.kind.resize(digits);
    if (name.kind.ends_with(':')) name.kind.pop_back();
  }
  return name;
}

std::optional<int> best_gpu(std::span<const GpuInfo> gpus, GpuInfo::Grade worst) {
  std::optional<int> best;
  for (int i = 0; i < std::ssize(gpus); ++i) {
    const GpuInfo& gpu = gpus[i];
    if (!gpu.problem.empty() || gpu.grade > worst) continue;
    if (!best || gpu.grade < gpus[*best].grade ||
        (gpu.grade == gpus[*best].grade && gpu.total_bytes > gpus[*best].total_bytes)) {
      best = i;
    }
  }
  return best;
}

bool is_same_card(const Card& a, const Card& b) {
  return a.name() == b.name() || (has_uuid(a) && a.info.uuid == b.info.uuid);
}

bool may_be_same_card(const Card& a, const Card& b) {
  return is_same_card(a, b) || (a.kind != b.kind && !(has_uuid(a) && has_uuid(b)));
}

std::vector<Card> distinct_cards(std::span<const Card> cards, GpuInfo::Grade worst) {
  GpuInfo::Grade best = worst;
  for (const Card& card : cards) {
    if (card.info.problem.empty()) best = std::min(best, card.info.grade);
  }
  std::vector<Card> distinct;
  for (const Card& card : cards) {
    if (!card.info.problem.empty() || card.info.grade != best) continue;
    const auto is_this = [&](const Card& earlier) { return may_be_same_card(earlier, card); };
    if (std::ranges::none_of(distinct, is_this)) distinct.push_back(card);
  }
  return distinct;
}

std::vector<double> parse_shares(std::string_view text) {
  constexpr std::string_view kSeparators = ",/ ";  // llama.cpp's two, and KoboldCpp's
  constexpr SettingRange kShare{0};
  std::vector<double> shares;
  for (size_t begin = text.find_first_not_of(kSeparators); begin < text.size();) {
    const size_t end = std::min(text.find_first_of(kSeparators, begin), text.size());
    const std::optional<SettingValue> share = kShare.parse(text.substr(begin, end - begin), 0.0F);
    if (!share) {
      fail("tensor_split (-ts) takes numbers that are not negative, such as 3,1, not \"{}\"", text);
    }
    shares.push_back(std::get<float>(*share));
    begin = text.find_first_not_of(kSeparators, end);
  }
  while (!shares.empty() && shares.back() == 0) shares.pop_back();
  return shares;
}

}  // namespace suri
