#include "text/jinja/parser.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/unicode.h"

namespace suri::jinja {

Template parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    fail("the chat template passed the limit of {}", format_bytes(kMaxSourceBytes));
  }
  if (!is_utf8(source) || source.find('\0') != std::string_view::npos) {
    fail("the chat template is not UTF-8 text; save it as UTF-8");
  }
  Parser parser(source);
  try {
    return parser.parse_template();
  } catch (const Error& error) {
    fail("chat template, line {}: {}", parser.line(), error.what());
  }
}

Template Parser::parse_template() {
  // In the order of their constants.
  for (const char* name : {"loop", "caller", "varargs", "kwargs"}) intern(name);
  advance();
  result_.body = parse_block({});
  return std::move(result_);
}

void Parser::advance() {
  token_ = peeked_ ? *std::move(peeked_) : lexer_.next();
  peeked_.reset();
}

const Token& Parser::peek() {
  if (!peeked_) peeked_ = lexer_.next();
  return *peeked_;
}

bool Parser::at(std::string_view word) const {
  return (token_.type == Token::Type::kName || token_.type == Token::Type::kOperator) &&
         token_.text == word;
}

bool Parser::accept(std::string_view word) {
  if (!at(word)) return false;
  advance();
  return true;
}

void Parser::expect(std::string_view word) {
  if (!accept(word)) fail_expected(suri::format("'{}'", word));
}

void Parser::expect_block_end() {
  accept(":");
  if (token_.type != Token::Type::kBlockEnd) fail_expected("'%}'");
  advance();
}

Symbol Parser::expect_name() {
  if (token_.type != Token::Type::kName) fail_expected("a name");
  const Symbol symbol = intern(token_.text);
  advance();
  return symbol;
}

void Parser::fail_expected(std::string_view wanted) const {
  if (token_.type == Token::Type::kEnd) fail("expected {} before the end", wanted);
  fail("expected {}, not '{}'", wanted, excerpt(token_.text));
}

Symbol Parser::intern(const std::string& text) {
  const auto [entry, is_new] = symbols_.try_emplace(text, static_cast<Symbol>(symbols_.size()));
  if (is_new) result_.strings.push_back(text);
  return entry->second;
}

Statement* Parser::add_statement(Statement::Type type) {
  Statement* statement = result_.statements.emplace_back(std::make_unique<Statement>()).get();
  statement->type = type;
  statement->line = token_.line;
  return statement;
}

Block Parser::parse_block(Words enders) {
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "nesting");
  Block block;
  while (token_.type != Token::Type::kEnd) {
    if (token_.type == Token::Type::kText) {
      if (!token_.text.empty()) {
        Statement* text = add_statement(Statement::Type::kText);
        text->symbol = intern(token_.text);
        block.push_back(text);
      }
      advance();
    } else if (token_.type == Token::Type::kOutputBegin) {
      Statement* output = add_statement(Statement::Type::kOutput);
      advance();
      output->value = parse_tuple();
      if (token_.type != Token::Type::kOutputEnd) fail_expected("'}}'");
      advance();
      block.push_back(output);
    } else {
      advance();
      for (const std::string_view ender : enders) {
        if (at(ender)) return block;
      }
      block.push_back(parse_statement());
      expect_block_end();
    }
  }
  if (enders.size() != 0) fail_expected(suri::format("'{}'", *enders.begin()));
  return block;
}

Block Parser::parse_body(std::string_view ender) {
  expect_block_end();
  Block body = parse_block({ender});
  advance();
  return body;
}

const Statement* Parser::parse_statement() {
  if (accept("if")) return parse_if();
  if (accept("for")) return parse_for();
  if (accept("set")) return parse_set();
  if (accept("with")) return parse_with();
  if (accept("call")) return parse_call_block();
  if (accept("macro")) {
    Statement* macro = add_statement(Statement::Type::kMacro);
    macro->symbol = expect_name();
    parse_parameters(*macro);
    parse_macro_body(*macro, "endmacro");
    return macro;
  }
  if (accept("filter")) {
    Statement* block = add_statement(Statement::Type::kFilterBlock);
    do {
      block->value = parse_filter(block->value);
    } while (accept("|"));
    block->body = parse_body("endfilter");
    return block;
  }
  if (accept("generation")) {
    // It marks text for training. In a prompt, it is only a scope.
    Statement* block = add_statement(Statement::Type::kWith);
    block->body = parse_body("endgeneration");
    return block;
  }
  if (accept("print")) {
    Statement* output = add_statement(Statement::Type::kOutput);
    output->value = parse_expression();
    return output;
  }
  if (at("break") || at("continue")) {
    if (!in_loop_) fail("'{}' is outside a loop", token_.text);
    const Statement* jump =
        add_statement(at("break") ? Statement::Type::kBreak : Statement::Type::kContinue);
    advance();
    return jump;
  }
  if (token_.type != Token::Type::kName) fail_expected("a tag's name");
  fail("unexpected tag '{}'", excerpt(token_.text));
}

const Statement* Parser::parse_if() {
  Statement* statement = add_statement(Statement::Type::kIf);
  do {
    Statement* branch = add_statement(Statement::Type::kBranch);
    branch->condition = parse_tuple(false);
    expect_block_end();
    branch->body = parse_block({"endif", "elif", "else"});
    statement->body.push_back(branch);
  } while (accept("elif"));
  if (accept("else")) {
    Statement* branch = add_statement(Statement::Type::kBranch);
    branch->body = parse_body("endif");
    statement->body.push_back(branch);
  } else {
    advance();
  }
  return statement;
}

const Statement* Parser::parse_for() {
  Statement* loop = add_statement(Statement::Type::kFor);
  loop->target = parse_target();
  expect("in");
  loop->value = parse_tuple(false);
  if (accept("if")) loop->condition = parse_expression();
  loop->recursive = accept("recursive");
  expect_block_end();
  const bool was_in_loop = std::exchange(in_loop_, true);
  loop->body = parse_block({"endfor", "else"});
  in_loop_ = was_in_loop;
  if (accept("else")) {
    loop->otherwise = parse_body("endfor");
  } else {
    advance();
  }
  return loop;
}

const Statement* Parser::parse_set() {
  Statement* set = add_statement(Statement::Type::kSet);
  set->target = parse_target();
  if (accept("=")) {
    set->value = parse_tuple();
    return set;
  }
  set->type = Statement::Type::kSetBlock;
  while (accept("|")) set->value = parse_filter(set->value);
  set->body = parse_body("endset");
  return set;
}

const Statement* Parser::parse_with() {
  Statement* block = add_statement(Statement::Type::kWith);
  while (token_.type != Token::Type::kBlockEnd) {
    if (!block->otherwise.empty()) expect(",");
    Statement* set = add_statement(Statement::Type::kSet);
    set->target = parse_target();
    expect("=");
    set->value = parse_expression();
    block->otherwise.push_back(set);
  }
  block->body = parse_body("endwith");
  return block;
}

const Statement* Parser::parse_call_block() {
  Statement* block = add_statement(Statement::Type::kCallBlock);
  block->symbol = kCallerSymbol;
  if (at("(")) parse_parameters(*block);
  block->value = parse_expression();
  if (block->value->type != Expression::Type::kCall) fail_expected("a call");
  parse_macro_body(*block, "endcall");
  return block;
}

void Parser::parse_parameters(Statement& macro) {
  expect("(");
  while (!accept(")")) {
    Parameter& parameter = macro.parameters.emplace_back();
    parameter.name = expect_name();
    if (accept("=")) parameter.fallback = parse_expression();
    if (!at(")")) expect(",");
  }
}

void Parser::parse_macro_body(Statement& macro, std::string_view ender) {
  const auto uses_before = implicit_uses_;
  const bool was_in_loop = std::exchange(in_loop_, false);
  macro.body = parse_body(ender);
  in_loop_ = was_in_loop;
  const auto takes = [&](Symbol name) {
    return implicit_uses_.at(name) > uses_before.at(name) &&
           std::none_of(macro.parameters.begin(), macro.parameters.end(),
                        [name](const Parameter& parameter) { return parameter.name == name; });
  };
  macro.takes_caller = takes(kCallerSymbol);
  macro.takes_varargs = takes(kVarargsSymbol);
  macro.takes_kwargs = takes(kKwargsSymbol);
}

const Expression* Parser::parse_target() {
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "nesting");
  const Expression* first = parse_single_target();
  if (!at(",")) return first;
  Expression* tuple = add_expression(Expression::Type::kTuple, {first});
  while (accept(",") && !at(")")) tuple->operands.push_back(parse_single_target());
  return tuple;
}

const Expression* Parser::parse_single_target() {
  if (accept("(")) {
    const Expression* inner = parse_target();
    expect(")");
    return inner;
  }
  if (token_.type != Token::Type::kName) fail_expected("a name");
  const Expression* name = parse_name();
  if (name->type != Expression::Type::kName) fail("a constant cannot be assigned to");
  if (!accept(".")) return name;
  Expression* attribute = add_expression(Expression::Type::kAttribute, {name});
  attribute->symbol = expect_name();
  return attribute;
}

}  // namespace suri::jinja
