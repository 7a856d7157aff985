#include "cli/spellings.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/os/process.h"
#include "base/plain_text.h"

namespace suri::cli {
namespace {

/// The variables that are not named after a flag. The last three are those of older versions.
constexpr std::pair<std::string_view, std::string_view> kOddVariables[] = {
    {"LLAMA_ARG_BATCH", "--batch-size"},
    {"LLAMA_ARG_UBATCH", "--ubatch-size"},
    {"LLAMA_ARG_N_PARALLEL", "--parallel"},
    {"LLAMA_ARG_ROPE_SCALING_TYPE", "--rope-scaling"},
    {"LLAMA_ARG_SPEC_DRAFT_HF_REPO", "--model-draft"},
    {"LLAMA_ARG_STATIC_PATH", "--path"},
    {"LLAMA_ARG_THINK", "--reasoning-format"},
    {"LLAMA_ARG_THINK_BUDGET", "--reasoning-budget"},
    {"LLAMA_ARG_THINK_BUDGET_MESSAGE", "--reasoning-budget-message"},
    {"LLAMA_CHAT_TEMPLATE_KWARGS", "--chat-template-kwargs"},
    {"LLAMA_LOG_FILE", "--log-file"},
    {"LLAMA_OFFLINE", "--offline"},
};

std::string letters_of_flag(std::string_view flag) {
  std::string letters = lower_case(flag);
  std::erase(letters, '-');
  return letters;
}

/// The fewest letters to add, remove or replace.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string nearest_flag(std::string_view typed, const std::vector<std::string>& known) {
  constexpr size_t kLongestFlag = 64;
  constexpr size_t kShortestAbbreviation = 3;
  const std::string wanted = letters_of_flag(typed.substr(0, kLongestFlag));
  std::string nearest;
  size_t least = (wanted.size() + 1) / 3 + 1;
  for (const std::string& flag : known) {
    const std::string letters = letters_of_flag(flag);
    size_t distance = edit_distance(wanted, letters);
    if (wanted.size() >= kShortestAbbreviation && letters.starts_with(wanted)) {
      distance = std::min<size_t>(distance, 1);
    }
    if (distance >= least) continue;
    least = distance;
    nearest = flag;
  }
  return nearest;
}

std::vector<FlagVariable> llama_variables(const std::vector<std::string>& flags) {
  std::vector<FlagVariable> found;
  const auto look_up = [&](std::string name, const std::string& flag) {
    std::ranges::replace(name, '-', '_');
    std::string value = os::environment_variable(name.c_str()).value_or("");
    if (!value.empty()) found.push_back({std::move(name), flag, std::move(value)});
  };
  for (const std::string& flag : flags) {
    for (const auto& [name, its_flag] : kOddVariables) {
      if (its_flag == flag) look_up(std::string(name), flag);
    }
    if (flag.starts_with("--")) look_up("LLAMA_ARG_" + upper_case(flag.substr(2)), flag);
  }
  return found;
}

}  // namespace suri::cli
