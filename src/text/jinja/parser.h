#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace suri::jinja {

/// Throws `Error` with the line on a syntax error.
Template parse(std::string_view source);

/// Recursive descent over Jinja's grammar: statements in parser.cpp, expressions in
/// expression_parser.cpp.
class Parser {
 public:
  explicit Parser(std::string_view source) : lexer_(source) {}

  Template parse_template();
  int line() const { return lexer_.line(); }

 private:
  using Words = std::initializer_list<std::string_view>;

  void advance();
  const Token& peek();
  /// Whether the current token is this name or operator.
  bool at(std::string_view word) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  void expect_block_end();
  Symbol expect_name();
  [[noreturn]] void fail_expected(std::string_view wanted) const;
  Symbol intern(const std::string& text);

  Statement* add_statement(Statement::Type type);
  /// Reads up to a tag named in `enders`, leaving its name current; with none, to the end.
  Block parse_block(Words enders);
  /// The end of the opening tag, a block and the name `ender`.
  Block parse_body(std::string_view ender);
  const Statement* parse_statement();
  const Statement* parse_if();
  const Statement* parse_for();
  const Statement* parse_set();
  const Statement* parse_with();
  const Statement* parse_call_block();
  void parse_parameters(Statement& macro);
  void parse_macro_body(Statement& macro, std::string_view ender);
  const Expression* parse_target();
  const Expression* parse_single_target();

  Expression* add_expression(Expression::Type type,
                             std::initializer_list<const Expression*> operands = {});
  /// One expression, or several with commas between them.
  const Expression* parse_tuple(bool with_conditional = true);
  const Expression* parse_expression();
  const Expression* parse_or();
  const Expression* parse_and();
  const Expression* parse_not();
  const Expression* parse_comparison();
  std::optional<Operator> accept_operator(int precedence);
  const Expression* parse_binary(int precedence);
  const Expression* parse_unary();
  const Expression* parse_primary();
  const Expression* parse_name();
  const Expression* parse_collection(Expression::Type type, std::string_view closer);
  const Expression* parse_postfix(const Expression* subject);
  const Expression* parse_subscript(const Expression* subject);
  const Expression* parse_filters_and_tests(const Expression* subject);
  const Expression* parse_filter(const Expression* subject);
  const Expression* parse_test(const Expression* subject);
  /// After the opening parenthesis.
  Expression* parse_arguments(Expression* call);

  Lexer lexer_;
  Token token_;
  std::optional<Token> peeked_;
  Template result_;
  std::unordered_map<std::string, Symbol> symbols_;
  /// How often each of the implicit names has been read so far.
  std::array<int, kKwargsSymbol + 1> implicit_uses_{};
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace suri::jinja
