#include "engine/phrase_finder.h"

#include <algorithm>
#include <deque>
#include <span>
#include <string_view>

#include "base/error.h"
#include "base/plain_text.h"

namespace suri {

PhraseFinder::PhraseFinder(std::vector<std::string> phrases) : nodes_(1), last_bytes_(1, '\0') {
  std::erase(phrases, "");
  if (phrases.size() > kMaxPhrases) {
    fail("there are {} banned phrases, and the limit is {}", phrases.size(), kMaxPhrases);
  }
  for (std::string& phrase : phrases) {
    if (phrase.size() > kMaxPhraseBytes) {
      fail("a banned phrase has {} bytes, and the limit is {}", phrase.size(), kMaxPhraseBytes);
    }
    phrase = lower_case(phrase);
  }
  std::sort(phrases.begin(), phrases.end());

  // For each node that has no children yet, the phrases that it starts.
  std::deque<std::span<const std::string>> queue = {phrases};
  for (State parent = 0; !queue.empty(); ++parent, queue.pop_front()) {
    const int at = nodes_[parent].length;
    const auto end = queue.front().end();
    const auto goes_on = [&](const std::string& phrase) { return std::ssize(phrase) > at; };
    nodes_[parent].first_child = static_cast<State>(nodes_.size());
    for (auto first = std::find_if(queue.front().begin(), end, goes_on); first != end;) {
      const char byte = (*first)[at];
      const auto last =
          std::find_if(first, end, [&](const std::string& phrase) { return phrase[at] != byte; });
      const State fallback = parent == 0 ? 0 : step(nodes_[parent].fallback, byte);
      nodes_.push_back({at + 1, std::ssize(*first) == at + 1 ? at + 1 : found(fallback), fallback});
      last_bytes_ += byte;
      ++nodes_[parent].children;
      queue.emplace_back(first, last);
      first = last;
    }
  }
}

PhraseFinder::State PhraseFinder::step(State state, char byte) const {
  for (;; state = nodes_[state].fallback) {
    const Node& node = nodes_[state];
    const size_t child = std::string_view(last_bytes_)
                             .substr(node.first_child, node.children)
                             .find(lower_case(byte));
    if (child != std::string_view::npos) return node.first_child + static_cast<State>(child);
    if (state == 0) return 0;
  }
}

}  // namespace suri
