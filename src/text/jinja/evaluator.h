#pragma once

#include <optional>

#include "text/jinja/arguments.h"
#include "text/jinja/globals.h"
#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

namespace suri::jinja {

/// The variables of a loop iteration, a macro call or a block. It lives on the stack.
class Scope {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  const Value* find(Symbol name) const;
  void set(Symbol name, Value value);
  void clear() { variables_.clear(); }

  /// A value through which a macro can reach this scope for as long as it lasts.
  const Value& link();
  /// Null once the scope has ended.
  static const Scope* linked(const Value& link);

 private:
  struct Variable {
    Symbol name;
    Value value;
  };

  const Scope* parent_;
  std::vector<Variable, Metered<Variable>> variables_;
  Value link_;
};

/// Computes expressions, for one render.
class Evaluator {
 public:
  Evaluator(const Template& parsed, const Dict& variables);

  Value evaluate(const Expression& expression, const Scope& scope);
  /// Runs the filter chain of a `set` or `filter` block on the block's text.
  Value filter_text(const Expression* chain, const Value& text, const Scope& scope);
  Arguments evaluate_arguments(const Expression& call, const Scope& scope);
  void assign(const Expression& target, const Value& value, Scope& scope);

  const Value& string(Symbol symbol);

  /// Accounts for one node of the template while the result lives.
  DepthGuard enter(int line) {
    spend();
    line_ = line;
    return {depth_, kMaxEvaluationDepth, "recursion"};
  }
  int line() const { return line_; }

 private:
  Value look_up(Symbol name, const Scope& scope);
  Value evaluate_collection(const Expression& expression, const Scope& scope);
  Value evaluate_slice(const Expression& expression, const Scope& scope);
  Value evaluate_comparison(const Expression& expression, const Scope& scope);
  /// A call, filter or test whose first operand is `subject`.
  Value invoke(const Expression& expression, const Value& subject, const Scope& scope);

  const Template& template_;
  const Dict& variables_;
  Globals globals_;
  /// By symbol, filled on first use.
  Items strings_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace suri::jinja
