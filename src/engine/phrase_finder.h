#pragma once

#include <string>
#include <vector>

namespace suri {

/// An Aho-Corasick search for many phrases at once, in any ASCII letter case.
class PhraseFinder {
 public:
  static constexpr size_t kMaxPhrases = 4096;
  static constexpr size_t kMaxPhraseBytes = 256;

  /// Stands for the longest end of a text that begins a phrase. An empty text's is zero.
  using State = int;

  /// Ignores empty phrases, and throws `Error` past the limits above.
  explicit PhraseFinder(std::vector<std::string> phrases);

  bool empty() const { return nodes_.size() == 1; }
  size_t bytes() const { return nodes_.capacity() * sizeof(Node) + last_bytes_.capacity(); }
  State step(State state, char byte) const;
  /// How many of the text's last bytes may begin a phrase.
  int begun(State state) const { return nodes_[state].length; }
  /// The length of the longest phrase that ends the text, or zero.
  int found(State state) const { return nodes_[state].found; }

 private:
  /// The start of one or more phrases.
  struct Node {
    int length = 0;
    int found = 0;
    /// The longest shorter node that ends this one.
    State fallback = 0;
    State first_child = 0;
    int children = 0;
  };

  std::vector<Node> nodes_;  // shortest first, so that siblings are neighbours
  std::string last_bytes_;   // by node
};

}  // namespace suri
