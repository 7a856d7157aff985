// Marks and limits. test_chat_template.py compares the language with jinja2.

#include "text/chat_template.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "support/repeated.h"
#include "suri/error.h"

namespace suri {
namespace {

using Json = nlohmann::ordered_json;
using testing::HasSubstr;

/// The output with the users' ranges in «», or the error's message.
std::string show(std::string_view source, const Json& variables = Json::object()) {
  try {
    MarkedText result = ChatTemplate(source, "<s>", "</s>").render(variables);
    for (auto range = result.from_user.rbegin(); range != result.from_user.rend(); ++range) {
      result.text.insert(range->end, "»").insert(range->begin, "«");
    }
    return result.text;
  } catch (const Error& error) {
    return error.what();
  }
}

struct Case {
  std::string source;
  std::string expected;
};

TEST(ChatTemplate, MarksFollowUsersText) {
  const Json variables = Json::parse(R"({"u": " a,é ", "d": {"k": ["v\n", 1]}, "f": "%%{{"})");
  const std::vector<Case> cases = {
      {"{{ bos_token + u + eos_token }}", "<s>« a,é »</s>"},
      {"{{ u + '<' }}{{ u + '>' }}{{ u ~ u }}", "« a,é »<« a,é »>« a,é  a,é »"},
      {"{{ ('<' ~ u|trim ~ '>')|upper }}", "<«A,É»>"},
      {"{{ ('<' + u + '>').split(',')|join('|') }}", "<« a»|«é »>"},
      {"{{ u.replace(',', '|') }}{{ '<x>'.replace('x', u) }}", "« a»|«é »<« a,é »>"},
      {"{{ ('<' + u)[:3] }}{{ ('<' + u)[::-1] }}", "<« a é,a »<"},
      {"{% for c in u.strip() %}{{ c }}.{% endfor %}", "«a».«,».«é»."},
      {"{{ d|tojson }}", R"({"«k»": ["«v\n»", 1]})"},
      {"{{ d }}", R"({'«k»': ['«v\n»', 1]})"},
      {"{{ u|tojson(ensure_ascii=true) }}", R"("« a,\u00e9 »")"},
      {"{{ '<%s>' % u }}{{ '<{:.2}>'.format(u) }}", "<« a,é »><« a»>"},
      {"{{ f % () }}|{{ f.format() }}|{{ strftime_now(f) }}", "«%{{»|«%%{»|«%{{»"},
      {"{{ ('<\n' + d.k[0] + '>')|indent(1) }}", "<\n «v\n» >"},
      {"{{ (u.strip() + '<') * 2 }}{{ u|e|center(7) }}", "«a,é»<«a,é»< « a,é » "},
      {"{% macro m(x) %}<{{ x }}>{% endmacro %}{% set y %}{{ m(u) }}{% endset %}{{ y|lower }}",
       "<« a,é »>"},
  };
  for (const Case& c : cases) EXPECT_EQ(show(c.source, variables), c.expected) << c.source;
}

TEST(ChatTemplate, OnlyAMessagesKnownRoleIsTheTemplatesText) {
  const Json variables = Json::parse(R"({"other": [{"role": "user"}], "messages": [
      {"role": "user", "content": "user"}, {"role": "end", "content": {"role": "user"}}]})");
  EXPECT_EQ(show("{% for m in messages + other %}{{ '<|' + m.role + '|>' }}{{ m.content }}"
                 "{% endfor %}",
                 variables),
            "<|user|>«user»<|«end»|>{'«role»': '«user»'}<|«user»|>");
}

TEST(ChatTemplate, ChatmlIsTheFallback) {
  const Json variables = Json::parse(
      R"({"messages": [{"role": "user", "content": "Hi"}], "add_generation_prompt": true})");
  EXPECT_EQ(show(ChatTemplate::chatml(), variables),
            "<|im_start|>user\n«Hi»<|im_end|>\n<|im_start|>assistant\n");
}

TEST(ChatTemplate, ReadsFilesAsEditorsSaveThem) {
  EXPECT_EQ(show("\uFEFF  {% if 1 %}\r\na\r\n{% endif %}\r\nb\r\n"), "a\nb");
  EXPECT_THAT(show("caf\xE9"), HasSubstr("save it as UTF-8"));
}

TEST(ChatTemplate, ErrorsNameTheLineAndTheCause) {
  EXPECT_EQ(show("\n\n{% if %}"), "chat template, line 3: expected an expression, not '%}'");
  EXPECT_EQ(show("\n{{ a.b }}"), "chat template, line 2: 'a' is undefined");
  EXPECT_EQ(show("{{ raise_exception('No!') }}"), "chat template, line 1: No!");
  EXPECT_THAT(show("", Json::array()), HasSubstr("must be an object"));
}

TEST(ChatTemplate, RefusesWhatPassesALimit) {
  const auto grow = [](const std::string& start, const std::string& next, int times = 99999) {
    return "{% set s = namespace(v=" + start + ") %}{% for i in range(" + std::to_string(times) +
           ") %}{% set s.v = " + next + " %}{% endfor %}";
  };
  const std::vector<Case> cases = {
      {repeated("x", (1 << 20) + 1), "limit of 1.00 MiB"},
      {"{{" + repeated("(", 9999), "nesting"},
      {"{{" + repeated("not ", 9999), "nesting"},
      {"{{" + repeated("-", 9999), "nesting"},
      {"{% set " + repeated("(", 9999), "nesting"},
      {repeated("{% if 1 %}", 9999), "nesting"},
      {"{{ 1" + repeated("+1", 9999) + "}}", "recursion"},
      {"{% filter e" + repeated("|e", 9999) + "%}{% endfilter %}", "recursion"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"},
      {"{% for x in 'a' recursive %}{{ loop(x) }}{% endfor %}", "recursion"},
      {"{{ 'a'|map(*['map'] * 9999) }}", "nesting"},
      {grow("[]", "[s.v]"), "nesting"},
      {grow("{}", "{'k': s.v}.get"), "nesting"},
      {grow("[]", "[s.v, s.v]", 60) + "{{ s.v }}", "steps"},
      {"{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
       "steps"},
      {"{{ range(10 ** 12) }}", "limit of 100000 items"},
      {"{{ [1] * 10 ** 12 }}", "limit of 2000000 items"},
      {"{{ 'x' * 10 ** 12 }}", "limit of 64.00 MiB"},
      {"{{ '%99999999999999999999s' % 1 }}", "limit of 64.00 MiB"},
      {grow("'x'", "s.v + s.v"), "steps"},
      {"{{ 2 ** 64 }}", "64 bits"},
      {"{{ 9223372036854775807 + 1 }}", "64 bits"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "64 bits"},
      {"{{ 99999999999999999999 }}", "64 bits"},
      {"{{ 1e300|int }}", "64 bits"},
      {"{% set s = namespace() %}{% with %}{% macro m() %}{% endmacro %}{% set s.m = m %}"
       "{% endwith %}{{ s.m() }}",
       "had ended"},
  };
  for (const Case& c : cases) {
    EXPECT_THAT(show(c.source), HasSubstr(c.expected)) << c.source.substr(0, 200);
  }
  const Json large = {{"u", std::string(16 << 20, 'x')}};
  EXPECT_THAT(show(grow("[]", "s.v + [i ~ u]"), large), HasSubstr("memory limit"));
  EXPECT_THAT(show(repeated("{{ u }}", 5), large), HasSubstr("limit of 64.00 MiB"));
  const Json deep = Json::parse("{\"u\":" + repeated("[", 9999) + repeated("]", 9999) + "}");
  EXPECT_THAT(show("", deep), HasSubstr("nesting"));
}

TEST(ChatTemplate, FreesCyclesAndLongChains) {
  EXPECT_EQ(show("{% set s = namespace() %}{% set s.me = [s] %}{% for i in range(50000) %}"
                 "{% set s.v = namespace(next=s.v) %}{% endfor %}"
                 "{% for i in [1] %}{% set s.l = loop %}{{ loop.changed(loop) }}{% endfor %}"
                 "{{ s.me }}{{ s.l.last }}"),
            "True[<namespace>]True");
}

TEST(ChatTemplate, CollectsALongConversationOnSeveralThreads) {
  constexpr size_t kMessages = 8000;
  const Json message = {{"role", "user"}, {"content", std::string(1000, 'x')}};
  const Json variables = {{"messages", Json::array_t(kMessages, message)}};
  // Copying the prompt once for each message would pass the step limit.
  const ChatTemplate parsed(
      "{% set s = namespace(v='') %}{% for m in messages %}"
      "{% set s.v = s.v + '<' + m.content|trim %}{% endfor %}{{ s.v }}",
      "", "");
  const auto check = [&] {
    const MarkedText result = parsed.render(variables);
    EXPECT_EQ(result.text.size(), kMessages * 1001);
    EXPECT_EQ(result.from_user.size(), kMessages);
  };
  const std::jthread other(check);
  check();
}

}  // namespace
}  // namespace suri
