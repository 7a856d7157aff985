#include <gmock/gmock.h>

#include <functional>
#include <random>
#include <set>

#include "sampling/grammar/constraint.h"
#include "sampling/grammar/schema.h"
#include "suri/error.h"

namespace suri::grammar {
namespace {

using testing::HasSubstr;

/// An end token, two control tokens, every byte and then `words`.
class Words {
 public:
  static constexpr Token kEnd = 0;
  static constexpr Token kCall = 1;
  static constexpr Token kOther = 2;

  explicit Words(std::vector<std::string> words = {}) : words_(std::move(words)) {
    for (int byte = 0; byte < 256; ++byte) words_.emplace_back(1, static_cast<char>(byte));
    std::vector<TokenText> texts{{"</s>", TokenText::Kind::end},
                                 {"[CALL]", TokenText::Kind::control},
                                 {"<other>", TokenText::Kind::control}};
    for (const std::string& word : words_) texts.push_back({word});
    index_ = TokenIndex(std::move(texts));
  }

  const TokenIndex& index() const { return index_; }
  Token operator[](std::string_view text) const { return index_.find(text).value(); }

  std::vector<float> mask(const Constraint& constraint) const {
    std::vector<float> logits(index_.size());
    constraint.apply(logits);
    return logits;
  }

  bool allows(const Constraint& constraint, Token token) const {
    return mask(constraint)[token] == 0;
  }

  bool feed(Constraint& constraint, std::string_view text) const {
    for (const char& byte : text) {
      const Token token = (*this)[{&byte, 1}];
      if (!allows(constraint, token)) return false;
      constraint.accept(token);
    }
    return true;
  }

 private:
  std::vector<std::string> words_;
  TokenIndex index_;
};

bool matches(const std::string& grammar, std::string_view text) {
  static const Words kBytes;
  Constraint constraint({.grammar = grammar}, kBytes.index());
  return kBytes.feed(constraint, text) && kBytes.allows(constraint, Words::kEnd);
}

std::string error_of(const std::string& grammar, std::string_view text = "") try {
  matches(grammar, text);
  return "";
} catch (const Error& error) {
  return error.what();
}

TEST(Gbnf, Syntax) {
  const struct {
    const char* grammar;
    const char* good;
    const char* bad;
  } cases[] = {
      {R"(root ::= "a\x41\u00e9\U0001F600\n\"\\")", "aAé😀\n\"\\", "a"},
      {R"(root ::= [a-cé\]-]+ [^a-z])", "é]-bQ", "abc"},
      {"root ::= . .", "é😀", "é"},
      {R"(root ::= "a"{2} "b"{1,} "c"{ 0 , 2 } "d"{0} "e"?)", "aabbbcc", "aabccc"},
      {R"(root ::= ("a"?){3,4} "b")", "ab", "aaaaab"},
      {R"(root ::= (("a"{1000}){1000}){1000} | "b")", "b", "aaa"},
      {"\xEF\xBB\xBF# note\r\nroot ::= (\r\n a-1 | # why\r\n b)\r\n\r\na-1 ::= \"#\"\r\nb ::=", "#",
       "##"},
      {"root ::=\n  \"a\"\n  | \"b\" |\n  \"c\"", "b", "ab"},
      {R"x(root ::= root "+" root | "(" root ")" | "1")x", "1+(1+1)+1", "1+(1"},
      {"root ::= a \"x\"\na ::= b | \"\"\nb ::= a a | \"y\"", "yyyx", "yy"},
  };
  for (const auto& example : cases) {
    EXPECT_TRUE(matches(example.grammar, example.good)) << example.grammar;
    EXPECT_FALSE(matches(example.grammar, example.bad)) << example.grammar;
  }
  EXPECT_TRUE(matches("root ::= " + gbnf_literal("\r\n\"\\é\x01"), "\r\n\"\\é\x01"));
}

TEST(Gbnf, MatchesOnlyWellFormedUtf8) {
  for (const char* text :
       {"\x7F", "\xC2\x80", "\xED\x9F\xBF", "\xEE\x80\x80", "\xF4\x8F\xBF\xBF"}) {
    EXPECT_TRUE(matches("root ::= .", text));
  }
  for (const char* text : {"\x80", "\xC3", "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80",
                           "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80"}) {
    EXPECT_FALSE(matches("root ::= .*", text));
  }
}

TEST(Gbnf, ErrorsGiveTheLineAndCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"root ::= a\r\n\r\na ::= b", "line 3: the rule 'b' is not defined"},
      {"start ::= \"a\"", "no rule named 'root'"},
      {"root ::= root", "line 1: the rule 'root' can never end"},
      {"root ::= a?\na ::= \"x\" a", "line 2: the rule 'a' can never end"},
      {"root ::= \"a\"\nroot ::= \"b\"", "line 2: the rule 'root' is defined twice"},
      {"root = \"a\"", "expected '::='"},
      {"root ::= \"a\n\n", "line 1: '\"' is not closed"},
      {"root ::= (\"a\"", "'(' is not closed"},
      {"root ::= \"a\")", "found ')'"},
      {"root ::= [z-a]", "backwards"},
      {"root ::= []", "matches no character"},
      {R"(root ::= "\d")", "not a valid escape"},
      {R"(root ::= "\uD800")", "surrogate"},
      {"root ::= \"\xFF\"", "not UTF-8"},
      {"root ::= .{3,2}", "backwards"},
      {"root ::= .{99999999999}", "larger than"},
      {"root ::= <[999]>", "no token '<[999]>'"},
      {"root ::= " + std::string(100'000, '('), "nest more than"},
      {"root ::= " + std::string(100'000, '.'), "more than 1000000 elements"},
      {std::string(5 << 20, ' '), "larger than 4.00 MiB"},
  };
  for (const auto& [grammar, cause] : cases) EXPECT_THAT(error_of(grammar), HasSubstr(cause));
}

TEST(Constraint, RecursionAndAmbiguityStayCheap) {
  const std::string text(20'000, 'a');
  for (const char* grammar : {R"(root ::= "a" root | "")", R"(root ::= root "a" | "")",
                              "root ::= word*\nword ::= [a-z]+", "root ::= [a-z]{0,100000}"}) {
    EXPECT_TRUE(matches(grammar, text)) << grammar;
  }
}

TEST(Constraint, TooMuchAmbiguityIsAnError) {
  std::string grammar = "root ::= \"a\"";
  for (int i = 0; i < 20'000; ++i) grammar += " | root root root";
  EXPECT_THAT(error_of(grammar, std::string(100, 'a')), HasSubstr("too ambiguous"));
}

TEST(Constraint, FinishesWhenNothingCanFollow) {
  const Words words;
  Constraint constraint({.grammar = R"(root ::= "a" "b"?)"}, words.index());
  ASSERT_TRUE(words.feed(constraint, "a"));
  EXPECT_FALSE(constraint.finished());
  ASSERT_TRUE(words.feed(constraint, "b"));
  EXPECT_TRUE(constraint.finished());
  EXPECT_THROW(Constraint({.grammar = "root ::= .", .json_schema = "{}"}, words.index()), Error);
}

TEST(Constraint, ControlTokensMatchOnlyWhereTheyAreSpelledOut) {
  const Words words;
  Request request{.grammar = R"(root ::= "[CALL]" .*)"};
  EXPECT_FALSE(words.allows(Constraint(request, words.index()), Words::kCall));
  request.preserved_tokens = {"[CALL]"};
  Constraint constraint(request, words.index());
  ASSERT_TRUE(words.allows(constraint, Words::kCall));
  constraint.accept(Words::kCall);
  EXPECT_FALSE(words.allows(constraint, Words::kCall));
  EXPECT_FALSE(words.allows(constraint, Words::kOther));
  EXPECT_TRUE(words.allows(constraint, Words::kEnd));
}

TEST(Constraint, NamedTokens) {
  const Words words({"<a>"});
  Constraint constraint({.grammar = "root ::= <other> !<a>* <[1]>"}, words.index());
  EXPECT_FALSE(words.allows(constraint, words["<"]));
  ASSERT_TRUE(words.allows(constraint, Words::kOther));
  constraint.accept(Words::kOther);
  ASSERT_TRUE(words.feed(constraint, "<a>"));
  EXPECT_FALSE(words.allows(constraint, words["<a>"]));
  ASSERT_TRUE(words.allows(constraint, Words::kCall));
  constraint.accept(Words::kCall);
  EXPECT_TRUE(constraint.finished());
}

TEST(Constraint, GovernsWhatFollowsATrigger) {
  const Words words({"k>1", "k>x", "a</think>x"});
  const Request request{.preserved_tokens = {"[CALL]"},
                        .grammar = R"(root ::= "12")",
                        .grammar_triggers = {"</think>", "[CALL]"}};
  Constraint constraint(request, words.index());
  for (const Token token : {Words::kEnd, Words::kOther, words["k>x"]}) {
    EXPECT_TRUE(words.allows(constraint, token));
  }
  EXPECT_FALSE(words.allows(constraint, words["a</think>x"]));
  ASSERT_TRUE(words.feed(constraint, "so </th</thin"));
  EXPECT_FALSE(words.allows(constraint, words["k>x"]));
  ASSERT_TRUE(words.allows(constraint, words["k>1"]));
  constraint.accept(words["k>1"]);
  EXPECT_FALSE(words.allows(constraint, Words::kEnd));
  EXPECT_TRUE(words.feed(constraint, "2") && constraint.finished());

  Constraint called(request, words.index());
  called.accept(Words::kCall);
  EXPECT_FALSE(words.allows(called, words["2"]));
}

TEST(Constraint, TakingTokensBackRestoresEachMask) {
  const Words words({"k>(", "k>x"});
  const Request request{.grammar = R"x(root ::= "(" root* ")")x", .grammar_triggers = {"<k>"}};
  const std::string text = "a<<k>(()(()))";
  for (const size_t memory : {size_t{0}, Constraint::kDefaultMemory}) {
    for (size_t count = 0; count <= text.size(); ++count) {
      Constraint constraint(request, words.index(), memory);
      for (const char& byte : text) constraint.accept(words[{&byte, 1}], count);
      ASSERT_TRUE(constraint.finished());
      constraint.take_back(count);

      Constraint fresh(request, words.index());
      ASSERT_TRUE(words.feed(fresh, text.substr(0, text.size() - count)));
      EXPECT_EQ(words.mask(constraint), words.mask(fresh)) << count;
      EXPECT_TRUE(words.feed(constraint, text.substr(text.size() - count)));
      EXPECT_TRUE(constraint.finished());
    }
  }
}

TEST(Constraint, NoTokenRepeatsAnItemOfASet) {
  const Words words(
      {R"(["",""])", R"(["","a)", R"(ea",)", R"(eal",)", R"(l","tea")", "ea", "x[1,"});
  Constraint constraint({.json_schema = R"({"uniqueItems": true, "items": {"maxLength": 4}})"},
                        words.index());
  EXPECT_FALSE(words.allows(constraint, words[R"(["",""])"]));
  EXPECT_TRUE(words.allows(constraint, words[R"(["","a)"]));
  ASSERT_TRUE(words.feed(constraint, R"(["tea", "t)"));
  EXPECT_FALSE(words.allows(constraint, words[R"(ea",)"]));
  EXPECT_FALSE(words.allows(constraint, words[R"(l","tea")"]));
  EXPECT_TRUE(words.allows(constraint, words[R"(eal",)"]));
  EXPECT_TRUE(words.allows(constraint, words["ea"]));
  // "teal" is as long as an item can be, so to start it again would be a dead end.
  ASSERT_TRUE(words.feed(constraint, R"(eal", "tea)"));
  EXPECT_FALSE(words.allows(constraint, words["l"]));
  EXPECT_TRUE(words.feed(constraint, R"(m"])"));
}

TEST(Constraint, ASetForgetsTheItemsThatAreTakenBack) {
  const Words words({">[1,1,"});
  const Request request{.json_schema = R"({"uniqueItems": true})", .grammar_triggers = {"<k>"}};
  const std::string text = R"(<k>[1,{"a":[1]},12,"1"])";
  for (const size_t memory : {size_t{0}, Constraint::kDefaultMemory}) {
    for (size_t count = 0; count <= text.size(); ++count) {
      Constraint constraint(request, words.index(), memory);
      for (const char& byte : text) constraint.accept(words[{&byte, 1}], count);
      constraint.take_back(count);

      Constraint fresh(request, words.index());
      ASSERT_TRUE(words.feed(fresh, text.substr(0, text.size() - count)));
      EXPECT_EQ(words.mask(constraint), words.mask(fresh)) << count;
      EXPECT_FALSE(text.size() - count == 2 && words.allows(fresh, words[">[1,1,"]));
      EXPECT_TRUE(words.feed(constraint, text.substr(text.size() - count)));
      EXPECT_TRUE(constraint.finished());
    }
  }
}

TEST(Constraint, SchemasCanBeJoined) {
  const std::string grammar = "root ::= a a-1\n" + schema_rules(R"({"items": {}})", "a") +
                              schema_rules(R"({"minimum": 5})", "a-1");
  EXPECT_TRUE(matches(grammar, "[{}]7"));
  EXPECT_FALSE(matches(grammar, "[{}]4"));
}

/// A random grammar over "ab", and by another method the short texts that it matches.
class RandomGrammar {
 public:
  static constexpr size_t kLongest = 6;
  using Texts = std::set<std::string>;

  explicit RandomGrammar(unsigned seed) : random_(seed) {
    std::vector<Part> bodies;
    for (const char* name : kNames) {
      bodies.push_back(part(3));
      gbnf += name + (" ::= " + bodies.back().gbnf) + "\n";
    }
    for (std::vector<Texts> before; before != rules;) {
      before = rules;
      for (size_t i = 0; i < rules.size(); ++i) rules[i] = bodies[i].texts();
    }
  }

  std::string gbnf;
  std::vector<Texts> rules{3};

 private:
  static constexpr const char* kNames[] = {"root", "x", "y"};

  struct Part {
    std::string gbnf;
    std::function<Texts()> texts;
  };

  static Texts joined(const Texts& heads, const Texts& tails) {
    Texts texts;
    for (const std::string& head : heads) {
      for (const std::string& tail : tails) {
        if (head.size() + tail.size() <= kLongest) texts.insert(head + tail);
      }
    }
    return texts;
  }

  Part part(int depth) {
    const unsigned kind = depth == 0 ? random_() % 2 : random_() % 7;
    const unsigned pick = random_() % 3;
    if (kind == 0) return {kNames[pick], [this, pick] { return rules[pick]; }};
    if (kind == 1) {
      const std::string text(pick > 0 ? 1 : 0, "aab"[pick]);
      return {gbnf_literal(text), [text] { return Texts{text}; }};
    }
    const Part a = part(depth - 1);
    if (kind == 2) {
      const size_t more = random_() % 4;
      const size_t most = more == 3 ? kLongest : pick + more;
      const std::string bound = more == 3 ? "" : std::to_string(most);
      return {"(" + a.gbnf + "){" + std::to_string(pick) + "," + bound + "}", [=] {
                const Texts once = a.texts();
                Texts all;
                Texts power{""};
                for (size_t n = 0; n <= most; ++n, power = joined(power, once)) {
                  if (n >= pick) all.insert(power.begin(), power.end());
                }
                return all;
              }};
    }
    const Part b = part(depth - 1);
    if (kind <= 4) return {a.gbnf + " " + b.gbnf, [=] { return joined(a.texts(), b.texts()); }};
    return {"(" + a.gbnf + " | " + b.gbnf + ")", [=] {
              Texts texts = a.texts();
              texts.merge(b.texts());
              return texts;
            }};
  }

  std::mt19937 random_;
};

TEST(Constraint, RandomGrammarsMatchTheirLanguages) {
  int checked = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    const RandomGrammar grammar(seed);
    if (!error_of(grammar.gbnf).empty()) {
      EXPECT_THAT(grammar.rules, testing::Contains(testing::IsEmpty())) << grammar.gbnf;
      continue;
    }
    ++checked;
    for (unsigned bits = 1; bits < 2U << RandomGrammar::kLongest; ++bits) {
      std::string text;
      for (unsigned rest = bits; rest > 1; rest /= 2) text += "ab"[rest % 2];
      ASSERT_EQ(matches(grammar.gbnf, text), grammar.rules[0].contains(text))
          << grammar.gbnf << text;
    }
  }
  EXPECT_GT(checked, 40);
}

TEST(Constraint, MasksEqualTryingEachTokenByteByByte) {
  std::mt19937 random(1);
  const char* parts[] = {"a", "b", "a", "b", "é", "😀", "\"", "\n", "\xC3", "\xA9"};
  std::vector<std::string> pieces{std::string(32, 'a'), std::string(33, 'a'), "ab", "ab"};
  for (int i = 0; i < 30; ++i) {
    pieces.emplace_back();
    for (unsigned n = 2 + random() % 4; n > 0; --n) pieces.back() += parts[random() % 10];
  }
  const Words words(pieces);
  const Words bytes;
  std::vector<std::string> grammars{R"(root ::= ([^"]{0,4} "\"")+)",
                                    R"(root ::= ([^"\n]{3,32} "\"")+)",
                                    R"(root ::= (. . [a-b]* "\n")+)",
                                    R"(root ::= ("a" [^"]{2} "\"" | [^"]{3} "\n")+)",
                                    R"(root ::= [^é]* "é" .{0,9})",
                                    "root ::= json+\n" + schema_rules("{\"maxLength\":5}", "json")};
  for (unsigned seed = 0; grammars.size() < 30; ++seed) {
    const std::string grammar = RandomGrammar(seed).gbnf;
    if (error_of(grammar).empty()) grammars.push_back(grammar);
  }
  for (const std::string& grammar : grammars) {
    const Request request{.grammar = grammar};
    Constraint constraint(request, words.index());
    Constraint forgetful(request, words.index(), 0);
    std::string text;
    for (int step = 0; step < 4; ++step) {
      const std::vector<float> mask = words.mask(constraint);
      ASSERT_EQ(mask, words.mask(forgetful)) << grammar << text;
      std::vector<Token> allowed;
      for (Token token = 3; token < 3 + std::ssize(pieces); ++token) {
        Constraint fresh(request, bytes.index());
        const bool readable = bytes.feed(fresh, text + pieces[token - 3]);
        ASSERT_EQ(mask[token] == 0, readable) << grammar << text << " + " << pieces[token - 3];
        if (readable) allowed.push_back(token);
      }
      for (const char* byte : {"a", "b", "\"", "\xA9"}) {
        if (mask[words[byte]] == 0) allowed.push_back(words[byte]);
      }
      if (allowed.empty()) break;
      const Token token = allowed[random() % allowed.size()];
      text += words.index()[token].text;
      constraint.accept(token);
      forgetful.accept(token);
    }
  }
}

}  // namespace
}  // namespace suri::grammar
