#include "suri/fitting.h"

#include <gtest/gtest.h>

#include <random>

#include "api/chat_support.h"

namespace suri::test {
namespace {

size_t content_bytes(const std::vector<Message>& messages) {
  size_t bytes = 0;
  for (const Message& message : messages) bytes += message.content.size();
  return bytes;
}

TEST(FitTurns, DropsWholeOldTurnsAndKeepsAtLeastHalfOfThoseThatFit) {
  std::mt19937 random(1);
  int shortened = 0;
  for (int round = 0; round < 500; ++round) {
    const size_t turns = 1 + random() % 20, kept_turns = random() % 3, room = random() % 200;
    std::vector<std::pair<size_t, Message>> by_turn;
    for (size_t turn = 0; turn < turns; ++turn) {
      for (const char* role : {"user", "assistant", "developer", "tool", "system"}) {
        if (role != std::string("user") && random() % 3 != 0) continue;
        const std::string content(1 + random() % 9, static_cast<char>('a' + turn));
        by_turn.emplace_back(turn, Message{role, content});
      }
    }
    const auto without = [&](size_t dropped) {
      std::vector<Message> messages;
      for (const auto& [turn, message] : by_turn) {
        const bool goes = turn >= kept_turns && turn < kept_turns + dropped;
        if (!goes || message.role == "system" || message.role == "developer") {
          messages.push_back(message);
        }
      }
      return messages;
    };
    std::vector<Message> last;
    const size_t dropped = fit_turns(without(0), room, kept_turns, [&](std::vector<Message> kept) {
      return content_bytes(last = std::move(kept));
    });

    const size_t most = turns - std::min(turns, kept_turns + 1);
    size_t least = 0;
    while (least < most && content_bytes(without(least)) > room) ++least;
    ASSERT_EQ(last, without(dropped));
    ASSERT_GE(dropped, least);
    ASSERT_LE(dropped, least == 0 ? 0 : least + (most + 1 - least) / 2);
    shortened += dropped > 0 && dropped < most ? 1 : 0;
  }
  EXPECT_GT(shortened, 50);
}

TEST(FitTurns, AChatKeepsWithinItsLimit) {
  const ChatRequest request{
      .messages = {{"system", "S"}, {"user", "Long ago"}, {"assistant", "Yes"}, {"user", "Now"}},
      .max_prompt_tokens = 40};
  EXPECT_EQ(load(kPlain).chat(request).prompt, "(system:S)(user:Now)(assistant:");
}

}  // namespace
}  // namespace suri::test
