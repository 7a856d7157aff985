#pragma once

// The text that a model writes around its reasoning, its answer and its calls.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/tools.h"

namespace suri::chat {

/// Holes stand for what varies from call to call.
constexpr std::string_view kNameHole = "$name$";
constexpr std::string_view kKeyHole = "$key$";
constexpr std::string_view kIdHole = "$id$";
constexpr std::string_view kNumberHole = "$number$";
constexpr std::string_view kTypeHole = "$type$";

/// The unit in which markup is compared, so that "<a>" and "<b>" have nothing in common.
struct Atom {
  enum class Kind : uint8_t {
    /// One character each.
    space,
    symbol,
    word,
    /// "<tool_call>", "[ARGS]", or as much of "<function=$name$>" as comes before a hole or space.
    tag,
    hole,
  };

  Kind kind;
  std::string text;

  bool operator==(const Atom&) const = default;
};

using Markup = std::vector<Atom>;
using Atoms = std::span<const Atom>;

Markup markup(std::string_view text);
Markup joined(std::initializer_list<Atoms> parts);

/// Without the spaces at its ends, except where they keep a word from running into its neighbour.
Markup tight(Atoms atoms);
bool is_blank(Atoms atoms);
/// These give the size of `atoms` if there is none.
size_t find_atom(Atoms atoms, std::string_view text, size_t from = 0);
size_t find_tag(Atoms atoms, size_t from = 0);
inline bool has_tag(Atoms atoms) { return find_tag(atoms) < atoms.size(); }

/// The parts that a model may write or leave out singly. A word stays with the tag before it.
std::vector<Markup> pieces(Atoms atoms);

struct Filling {
  std::string_view name;
  std::string_view key;
  std::string_view type;
  std::string_view id;
};

std::string spell(Atoms atoms, const Filling& filling = {});

struct Match {
  enum class State : uint8_t { none, partial, whole };

  State state = State::none;
  /// The bytes of a whole match.
  size_t size = 0;
  /// The atoms that matched, other than spaces.
  int atoms = 0;
  Filling filling;

  bool is_whole() const { return state == State::whole; }
  bool is_partial() const { return state == State::partial; }
};

/// The names that a hole takes. An offered one may have characters that would end any other.
struct Names {
  const Tools* offered = nullptr;
  bool must_be_offered = false;
};

/// Whether `text` begins with the markup, with any spaces between its atoms. The match is partial
/// if more text could make it whole, which it never is `at_end`.
Match match(Atoms atoms, std::string_view text, bool at_end, Names names = {});

/// Chooses among several matches of one text.
struct Longest {
  /// Whether this is the best so far.
  bool offer(const Match& candidate);

  Match best;
  /// The choice cannot be made until there is more text.
  bool waits = false;
};

/// No markup is longer. Text that is still undecided at this length is ordinary text.
constexpr size_t kMaxMarkupBytes = 1024;

}  // namespace suri::chat
