// Preparing a request is bounded as a whole, and can be cancelled.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "chat_support.h"

namespace suri::test {
namespace {

/// Each schema is well within the budget by itself. They differ, or one rule would serve them all.
ChatRequest with_costly_tools(int count) {
  ChatRequest request{.messages = {{"user", "Hi"}}, .tool_choice = ToolChoice::required};
  for (int i = 0; i < count; ++i) {
    request.tools.push_back(format(R"({{"name": "f{0}", "parameters": {{"type": "object",
        "properties": {{"x{0}": {{"type": "string", "pattern": "^(?!.*a.{{9}}$).*$"}}}}}}}})",
                                   i));
  }
  return request;
}

TEST(Preparing, AllOfARequestsSchemasDrawOnOneBudget) {
  const Vocabulary vocabulary = load(kHermes);
  EXPECT_NO_THROW(vocabulary.chat(with_costly_tools(1)));
  EXPECT_THAT([&] { vocabulary.chat(with_costly_tools(200)); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("the request's schemas")));
}

TEST(Preparing, StopsWhereverItIsCancelledAndLeavesNoTrace) {
  const ChatRequest request = with_costly_tools(1);
  const Chat wanted = load(kCoder).chat(request);
  int cancelled = 0;
  for (int patience = 0; patience < 40; patience += 3) {
    const Vocabulary vocabulary = load(kCoder);
    try {
      int checks = 0;
      const CancelScope scope([&] { return ++checks > patience; });
      vocabulary.chat(request);
    } catch (const Cancelled&) {
      ++cancelled;
    }
    // What was being learnt of the template is not kept half done.
    ChatRequest quick = request;
    quick.tool_choice = ToolChoice::automatic;
    EXPECT_EQ(vocabulary.chat(quick).prompt, wanted.prompt);
  }
  EXPECT_EQ(cancelled, 14);
}

TEST(Preparing, ATemplateThatLoopsCanBeCancelled) {
  const Vocabulary vocabulary = load(
      "{% if messages[0].content == 'Loop' %}{% for i in range(99999) %}"
      "{% for j in range(99999) %}{% endfor %}{% endfor %}{% endif %}" +
      kPlain);
  vocabulary.chat({.messages = {{"user", "Hi"}}});
  int checks = 0;
  const CancelScope scope([&] { return ++checks > 5; });
  EXPECT_THROW(vocabulary.chat({.messages = {{"user", "Loop"}}}), Cancelled);
}

}  // namespace
}  // namespace suri::test
