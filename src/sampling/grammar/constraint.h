#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <tuple>

#include "sampling/grammar/grammar.h"
#include "sampling/grammar/token_index.h"
#include "suri/request.h"

namespace suri::grammar {

/// Compiles requests' grammars for one vocabulary, from any thread. It remembers the last, which
/// the requests of one client tend to share.
class Compiler {
 public:
  std::shared_ptr<const Grammar> compile(const Request& request, const TokenIndex& tokens);

 private:
  std::mutex mutex_;
  std::tuple<std::string, std::string, bool, std::string> last_source_;
  std::shared_ptr<const Grammar> last_;
};

/// Holds one reply to its request's grammar or schema. It shares nothing that changes, so its
/// masks, and the point at which it passes a limit, depend on that reply alone.
class Constraint {
 public:
  static constexpr size_t kDefaultMemory = 32 << 20;

  /// Reads the request's `grammar` or `json_schema`, `grammar_triggers` and `preserved_tokens`,
  /// and throws `Error` if they are invalid. `tokens` must outlive the constraint. Past `memory`
  /// bytes it forgets the states that it has left behind.
  Constraint(const Request& request, const TokenIndex& tokens, size_t memory = kDefaultMemory);
  /// The same, with the grammar that `Compiler` made of the request.
  Constraint(const std::shared_ptr<const Grammar>& grammar, const Request& request,
             const TokenIndex& tokens, size_t memory = kDefaultMemory);
  Constraint(Constraint&& other) noexcept;
  Constraint& operator=(Constraint&& other) noexcept;
  ~Constraint();

  /// Another for a reply of its own, which costs next to nothing: it shares the grammar and the
  /// first mask. This one must not have accepted a token.
  Constraint fresh(size_t memory) const;

  /// Whether the mask for the next token is known. The three queries below find it if it is not.
  bool has_mask() const;
  /// Finds it. This is the slow part, and may run on another thread while nothing else is called.
  /// Throws `Error` past a limit.
  void find_mask();
  /// The text matches, and the grammar lets nothing follow it. This needs no mask.
  bool exhausted() const;

  /// The text matches, and no token can add to it.
  bool finished() const;
  /// Bans the tokens that cannot come next. Throws `Error` if that is all of them.
  void apply(std::span<float> logits) const;
  /// Whether `apply` would leave this token alone.
  bool allows(Token token) const;
  /// Moves past an allowed token that is not an end token. Throws `Error` past a limit.
  /// Afterwards the last `undoable` tokens, this one included, can be taken back, if they could be
  /// before.
  void accept(Token token, size_t undoable = 0);
  /// Goes on as if the last `count` tokens had not been accepted.
  void take_back(size_t count);

 private:
  class Matcher;
  explicit Constraint(std::unique_ptr<Matcher> matcher);

  std::unique_ptr<Matcher> matcher_;
};

}  // namespace suri::grammar
