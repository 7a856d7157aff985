#include "suri/fitting.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace suri {
namespace {

constexpr size_t kLeastStoryTokens = 16;
/// Enough that the same run seldom comes twice in a story.
constexpr size_t kHashedTokens = 8;

uint64_t hash_of_run(std::span<const Token> tokens) {
  uint64_t hash = 0;
  for (const Token token : tokens.first(std::min(kHashedTokens, tokens.size()))) {
    hash = (hash + static_cast<uint64_t>(token) + 1) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return hash;
}

bool starts_inside_character(std::span<const Token> tokens, const Vocabulary& vocabulary) {
  return !tokens.empty() && (vocabulary.piece(tokens.front())[0] & 0xC0) == 0x80;
}

/// Of all the places where the story may start, this takes the one whose next tokens have the
/// least hash. That place goes on winning until the story outgrows it or a lesser comes within
/// reach. Counting steps from the story's start would not do: clients drop old text themselves, a
/// little at each turn.
std::span<const Token> stable_tail(std::span<const Token> story, size_t room,
                                   const Vocabulary& vocabulary) {
  if (story.size() <= room) return story;
  size_t best = room;
  uint64_t least = std::numeric_limits<uint64_t>::max();
  for (size_t length = room; length > room / 2; --length) {
    const std::span<const Token> tail = story.last(length);
    const uint64_t hash = hash_of_run(tail);
    if (hash >= least || starts_inside_character(tail, vocabulary)) continue;
    least = hash;
    best = length;
  }
  return story.last(best);
}

}  // namespace

int prompt_room(int context, int max_tokens) {
  const int for_reply = std::max(1, std::min(max_tokens < 0 ? context : max_tokens, context / 4));
  return std::max(1, context - for_reply);
}

size_t fit_turns(const std::vector<Message>& messages, size_t room, size_t kept_turns,
                 const std::function<size_t(std::vector<Message>)>& render) {
  if (render(messages) <= room) return 0;
  // Where each turn after the kept ones starts.
  std::vector<size_t> turns;
  for (size_t i = 0, seen = 0; i < messages.size(); ++i) {
    if (messages[i].role == "user" && seen++ >= kept_turns) turns.push_back(i);
  }
  if (turns.empty()) return 0;
  const size_t first_to_go = kept_turns > 0 ? turns.front() : 0;
  const auto render_without = [&](size_t dropped) {
    CancelScope::check();
    std::vector<Message> kept;
    for (size_t i = 0; i < messages.size(); ++i) {
      const bool instructs = messages[i].role == "system" || messages[i].role == "developer";
      if (instructs || i < first_to_go || i >= turns[dropped]) kept.push_back(messages[i]);
    }
    return render(std::move(kept));
  };
  // Doubling from the end first keeps the work in proportion to what fits.
  size_t fitting = 1;
  size_t too_many = turns.size() + 1;
  while (too_many - fitting > 1) {
    const size_t count = std::min(2 * fitting, (fitting + too_many) / 2);
    (render_without(turns.size() - count) <= room ? fitting : too_many) = count;
  }
  const size_t step = std::bit_floor(std::max<size_t>(fitting / 2, 1));
  const size_t dropped = (turns.size() - fitting + step - 1) / step * step;
  render_without(dropped);
  return dropped;
}

std::span<const Token> leading_bos(std::span<const Token> tokens, const Vocabulary& vocabulary) {
  // Some models have a token for BOS that they do not want, or use to open every turn.
  const std::vector<Token> added = vocabulary.tokenize("", {.add_special = true});
  const bool found = !tokens.empty() && !added.empty() && tokens.front() == added.front();
  return tokens.first(found ? 1 : 0);
}

std::vector<Token> fit_story(std::span<const Token> memory, std::span<const Token> story,
                             size_t room, const Vocabulary& vocabulary) {
  const auto bos = room > 0 ? leading_bos(memory, vocabulary) : std::span<const Token>();
  std::vector<Token> tokens(bos.begin(), bos.end());
  room -= bos.size();
  memory = memory.subspan(bos.size());
  const size_t least_story = std::min({story.size(), kLeastStoryTokens, room});
  memory = memory.last(std::min(memory.size(), room - least_story));
  while (starts_inside_character(memory, vocabulary)) memory = memory.subspan(1);
  story = stable_tail(story, room - memory.size(), vocabulary);
  tokens.insert(tokens.end(), memory.begin(), memory.end());
  tokens.insert(tokens.end(), story.begin(), story.end());
  return tokens;
}

std::vector<Token> fit_text(std::span<const Token> tokens, size_t kept, size_t room,
                            const Vocabulary& vocabulary) {
  kept = std::min({kept, tokens.size(), room - std::min(room, kLeastStoryTokens)});
  kept = std::max(kept, leading_bos(tokens, vocabulary).size());
  return fit_story(tokens.first(kept), tokens.subspan(kept), room, vocabulary);
}

}  // namespace suri
