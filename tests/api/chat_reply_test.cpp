#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "api/chat_support.h"
#include "sampling/grammar/gbnf.h"
#include "sampling/grammar/recognizer.h"

namespace suri::test {
namespace {

using testing::IsSupersetOf;
using testing::MatchesRegex;

/// Joins the deltas as a client would, and checks them against the parser's own message.
Message parse(ReplyParser parser, std::string_view reply, const std::function<size_t()>& next_size,
              bool is_cut_short = false) {
  Message message{"assistant"};
  const auto take = [&](const std::vector<ChatDelta>& deltas) {
    for (const ChatDelta& delta : deltas) {
      if (delta.kind == ChatDelta::Kind::content) {
        message.content += delta.text;
      } else if (delta.kind == ChatDelta::Kind::reasoning) {
        message.reasoning += delta.text;
      } else {
        if (delta.kind == ChatDelta::Kind::call)
          message.tool_calls.push_back({delta.id, delta.name});
        ASSERT_EQ(delta.index + 1, std::ssize(message.tool_calls));
        message.tool_calls.back().arguments += delta.text;
      }
    }
  };
  while (!reply.empty()) {
    const size_t size = std::min(next_size(), reply.size());
    take(parser.push(reply.substr(0, size)));
    reply.remove_prefix(size);
  }
  take(parser.finish(is_cut_short));
  EXPECT_EQ(message, parser.message());
  return message;
}

Message parse(const ReplyParser& parser, std::string_view reply) {
  return parse(parser, reply, [&] { return reply.size(); });
}

/// "reasoning|content|name arguments|name arguments"
std::string summary(const Message& message) {
  std::string text = message.reasoning + '|' + message.content;
  for (const ToolCall& call : message.tool_calls) text += '|' + call.name + ' ' + call.arguments;
  return text;
}

std::string tagged(const std::string& body) { return "<tool_call>\n" + body + "\n</tool_call>"; }

std::string xml(const std::vector<std::pair<std::string, std::string>>& parameters) {
  std::string text = "<function=brew>\n";
  for (const auto& [name, value] : parameters) {
    text += format("<parameter={}>\n{}\n</parameter>\n", name, value);
  }
  return tagged(text + "</function>");
}

const std::string kBrewJson = R"({"name": "brew", "arguments": {"cups": 2}})";
const std::string kWaitJson = R"({"name": "wait", "arguments": {}})";
const std::string kLlamaJson = R"({"name": "brew", "parameters": {"cups": 2}})";
const std::string kOne = R"(|brew {"cups": 2})";
const std::string kBoth = kOne + "|wait {}";

struct Case {
  std::string chat_template;
  std::string reply;
  std::string expected;
};

const Case kCases[] = {
    {kHermes, " a < b <tool \n", "| a < b <tool \n"},
    {kHermes, "Sure.\n" + tagged(kBrewJson) + "\n" + tagged(kWaitJson) + "\n", "|Sure." + kBoth},
    {kPlain, tagged(kBrewJson) + "\nDone.", "|Done." + kOne},
    {kHermes, tagged(R"({"arguments": {"cups": 2}, "name": "brew"})"), "|" + kOne},
    {kHermes, tagged(R"({"name": "brew", "arguments": "{\"cups\": 2}"})"), "|" + kOne},
    {kHermes, tagged(R"({"name": "brew", "arguments": {"cups": 2})"), "|" + kOne},
    {kHermes, tagged(R"({"name": "other"})"), "||other {}"},
    {kHermes, tagged(R"({"name": "f", "arguments": {"a": "</tool_call>}\"é\u00e9"}})"),
     R"(||f {"a": "</tool_call>}\"é\u00e9"})"},
    {kHermes,
     tagged("{\"name\": \"f\", \"arguments\": {\"a\": [True, None, ], \"b\": \"\n\\d\",}}"),
     R"(||f {"a": [true, null], "b": "\n\\d"})"},
    {kHermes, "<tool_call>" + tagged(kBrewJson), "|<tool_call>" + kOne},
    {kHermes, "Use " + tagged("brew(2)"), "|Use " + tagged("brew(2)")},
    {kHermes, R"(<tool_call>{"name": "br)", R"(|<tool_call>{"name": "br)"},
    {kHermes, R"(<tool_call>{"name": "f", "arguments": {"a": "b)",
     R"(||f {"a": "b", "invalid_json": ""})"},
    {kHermes, R"(<tool_call>{"name": "f", "arguments": {"a": [1)", R"(||f {"a": [1]})"},
    {kHermes, tagged(R"({"name": "brew", "arguments": {"cups": 2)"), "||brew {\"cups\": 2\n}"},
    {kHermes, kBrewJson, "|" + kOne},
    {kHermes, "```json\n[" + kBrewJson + ", " + kWaitJson + "]\n```", "|" + kBoth},
    {kHermes, kBrewJson + " is one way.", "|" + kBrewJson + " is one way."},
    {kHermes, R"({"name": "Ann", "arguments": {}})", R"(|{"name": "Ann", "arguments": {}})"},
    {kHermes, R"(<tool_call>{"name": "f", "arguments": {"a": 01}})",
     R"(||f {"invalid_json": "\"a\": 01}}"})"},
    {kHermes, tagged(R"({"name": "f", "arguments": {"a": "rm "b"/c"}})") + tagged(kWaitJson),
     R"(||f {"a": "rm ", "invalid_json": "b\"/c\"}}\n"}|wait {})"},
    {kHermes, tagged(kBrewJson + "}"), "|" + kOne},
    {kHermes, tagged(kBrewJson + " Oops."), "|Oops." + kOne},
    {kHermes, tagged(R"({"name": "wait")"), "||wait {}"},

    {kCoder, "Sure.\n\n" + xml({{"cups", "2"}}) + "\n<function=wait></function>", "|Sure." + kBoth},
    {kCoder, xml({{"room", "007"}, {"hot", "True"}, {"tags", R"(["a"])"}, {"tea", "1"}}),
     R"(||brew {"room": "007", "hot": true, "tags": ["a"], "tea": "1"})"},
    {kCoder, xml({{"note", "12"}, {"cups", "few"}, {"other", "1.5"}, {"room", ""}}),
     R"(||brew {"note": "12", "cups": "few", "other": 1.5, "room": ""})"},
    {kCoder, xml({{"room", "\n <a href=\"\\\">\n</p>\n"}, {"note", "null"}}),
     R"(||brew {"room": "\n <a href=\"\\\">\n</p>\n", "note": null})"},
    {kCoder, "<function=brew>\n<parameter=cups>\n2", "|" + kOne},
    {kCoder, tagged(kBrewJson), "|" + kOne},
    {kCoder, "<tool_call>\n<function=wait>\n", "||wait {}"},
    {kCoder, xml({{"cups", "2\n</parameter>"}}), "|" + kOne},
    {kCoder, xml({{"room", "<parameter=room>\n<parameter=x>\n<parameter=cups>\n2"}}),
     R"(||brew {"room": "<parameter=room>\n<parameter=x>", "cups": 2})"},
    {kCoder, tagged("<function=brew>\n<parameter=cups>\n2\n</function>") + "\n", "|" + kOne},
    {kCoder,
     tagged("<function=brew>\n<parameter=cups>\n2\n</function>") + tagged("<function=wait>"),
     "|" + kBoth},
    {kCoder, xml({{"room", "</function>\n</tool_call>!"}}),
     R"(||brew {"room": "</function>\n</tool_call>!"})"},

    {kKeyed, "So <call>brew<key>cups</key><is>2</is></call>\n<call>wait</call>", "|So" + kBoth},
    {kKeyed, "<call>brew<key>room</key><is>\na\n</is><key>tags</key><is>['b']</is></call>",
     R"(||brew {"room": "\na\n", "tags": ["b"]})"},
    {kKeyed, "Write <call>brew to call.", "|Write <call>brew to call."},
    {kTyped,
     R"(<｜calls｜><｜use tool="f" n="1"><｜arg key="a" text="yes">1</｜arg>)"
     R"(<｜arg key="b" text="no">1</｜arg></｜use></｜calls｜>)",
     R"(||f {"a": "1", "b": 1})"},
    {kPython, R"x(<|run|>[brew(room='it\'s "(a)"', hot=True), wait()]<|ran|>Done.)x",
     R"x(|Done.|brew {"room":"it's \"(a)\"", "hot":true}|wait {})x"},
    {kPython, "<|run|>[f(a='it's so')]", R"(||f {"a":"it's so"})"},
    {turns(each_call("<f={{ f.name }}>" +
                     each_argument("<p={{ k }}>{{ '<![CDATA[' ~ v ~ ']]>' if '<' in v | string "
                                   "else v | tojson if v is not string else v }}</p>") +
                     "</f>")),
     "<f=brew><p=room><![CDATA[a<b]]></p></f>", R"(||brew {"room": "a<b"})"},
    {"{{ tools | tojson }}{% for m in messages %}<t><{{ m.role }}>{{ m.content }}" +
         each_call("Do: {{ f.name }}{{ f.arguments | tojson }}") +
         "{% endfor %}<t><system>To use a tool, write Do: and then its name and its arguments."
         "{{ '<t><assistant>' if add_generation_prompt }}",
     "Do: wait{} To be sure.", "|To be sure.|wait {}"},
    {kPython, "<|run|>[f(a=2]<|ran|>", R"(||f {"a":2})"},
    {kRawQuotes, "<|do>call:f{a:[2]<do|>", R"(||f {"a":[2]})"},
    {kPython, "[wait()]", "||wait {}"},
    {kPython, "wait() does nothing.", "|wait() does nothing."},
    {kRawQuotes, R"(<|do>call:f{a:[<|q|>\"<}<|q|>],b:{c:1}}<do|>)",
     R"(||f {"a":["\\\"<}"],"b":{"c":1}})"},
    {kNamedIds, R"(<|c|>functions.brew:3<|with|>{"cups": 2}<|/c|>)", "|" + kOne},
    {kOwnKeys, R"(<acts>[{"tool": "brew", "n": "0", "input": {"cups": 2}}]</acts>)", "|" + kOne},
    {kChannels, "<|channel|>final<|message|>Yes, to be sure.", "|Yes, to be sure."},
    {kChannels,
     "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>"
     "So.<|end|><|start|>assistant<|channel|>commentary to=functions.brew <|constrain|>json"
     R"(<|message|>{"cups": 2})",
     "Hm.|So." + kOne},
    {kChannels,
     "<|channel|>commentary<|message|>A.<|end|><|start|>assistant<|channel|>analysis<|message|>"
     "Hm.<|end|><|start|>assistant<|channel|>final<|message|> B.",
     "Hm.|A. B."},
    {kMusing, "Hm.<|mused|><|say|>Yes.<|said|>", "Hm.|Yes."},
    {"List of tools: " + turns(""), "<|tool_call_start|>[wait()]<|tool_call_end|>", "||wait {}"},

    {kLlama, kLlamaJson, "|" + kOne},
    {kLlama, "<|python_tag|>" + kLlamaJson + R"(; {"type": "function", "name": "wait"})",
     "|" + kBoth},
    {kLlama, R"({"name": "Ann", "age": 3})", R"(|{"name": "Ann", "age": 3})"},
    {kLlama, "Write " + kLlamaJson, "|Write " + kLlamaJson},

    {kNemo,
     R"([TOOL_CALLS][{"name": "brew", "arguments": {"cups": 2}, "id": "abcdefghi"}, )" + kWaitJson +
         "]",
     "|" + kBoth},
    {kSmall,
     R"([THINK]Hm.[/THINK]So.[TOOL_CALLS]brew[CALL_ID]abcdefghi[ARGS]{"cups": 2})"
     "[TOOL_CALLS]wait[ARGS]{}",
     "Hm.|So." + kBoth},
    {kSmall, "[TOOL_CALLS]no idea", "|[TOOL_CALLS]no idea"},
    {kGranite, "<|tool_call|>[" + kBrewJson + ", " + kWaitJson + "]", "|" + kBoth},

    {kMayThink, "\n<think>\nHm.\n\nSo.\n</think>\n\nYes. <think>", "Hm.\n\nSo.|Yes. <think>"},
    {kMayThink, "<think>" + tagged(kWaitJson) + "</think>" + tagged(kBrewJson),
     tagged(kWaitJson) + "|" + kOne},
    {kThinking, "Hm.</think>Yes.", "Hm.|Yes."},
    {kThinking, "Hm.</thi", "Hm.</thi|"},
    {turns(kHermesCalls, "<think></think>"), "<think>Hm.</think>Yes.", "Hm.|Yes."},
    {turns(kHermesCalls, "<think></think>"), "Hm.\n</think>\nA </think>.", "|Hm.\nA </think>."},
    {kThinking, "Two.\n" + tagged(kBrewJson) + "\n", "Two.|" + kOne},
    {kThinking, "Two.\n" + tagged(kBrewJson) + "\n</think>\n", "Two.|" + kOne},
    {kThinking, "Hm.</think>So:\n<think>\n</think>\n.", "Hm.|So:\n<think>\n</think>\n."},
    {kThinking, tagged(kBrewJson) + " No.", tagged(kBrewJson) + " No.|"},
    {turns(kHermesCalls, "<x:think_fast>"), "Hm.</x:think_fast>Yes.", "Hm.|Yes."},
    {kGranite, "<think>Hm.</think><response>Yes.</response>", "Hm.|Yes."},
    {"{# Here is my thought process: #}" + kPlain,
     "Here is my thought process:\nHm.\nHere is my response:\nYes.", "Hm.|Yes."},
};

ReplyParser parser_for(const std::string& chat_template) {
  return load(chat_template).chat(with_tools()).parser;
}

TEST(ChatReply, ParsesEachFormatHoweverItIsSplit) {
  for (const Case& test : kCases) {
    const ReplyParser parser = parser_for(test.chat_template);
    const Message whole = parse(parser, test.reply);
    EXPECT_EQ(summary(whole), test.expected) << test.reply;
    for (size_t size = 1; size < test.reply.size(); ++size) {
      ASSERT_EQ(parse(parser, test.reply, [&] { return size; }), whole) << test.reply;
    }
  }
}

TEST(ChatReply, AReplyThatIsCutAtAnyByteReadsTheSameStreamedAndWhole) {
  std::mt19937 random(4);
  int broken = 0;
  for (const Case& test : kCases) {
    const ReplyParser parser = parser_for(test.chat_template);
    for (size_t size = 0; size <= test.reply.size(); ++size) {
      const std::string reply = test.reply.substr(0, size);
      SCOPED_TRACE(reply);
      const bool is_cut_short = random() % 4 != 0;
      const Message whole = parse(
          parser, reply, [&] { return size; }, is_cut_short);
      ASSERT_EQ(parse(
                    parser, reply, [] { return 1; }, is_cut_short),
                whole);
      ASSERT_EQ(parse(
                    parser, reply, [&] { return random() % 9; }, is_cut_short),
                whole);
      // A real reply is never cut inside a character.
      if ((test.reply[size] & 0xc0) == 0x80) continue;
      for (const ToolCall& call : whole.tool_calls) {
        ASSERT_TRUE(nlohmann::json::accept(call.arguments)) << call.arguments;
        broken += nlohmann::json::parse(call.arguments).contains("invalid_json") ? 1 : 0;
      }
    }
  }
  EXPECT_GT(broken, 300);
}

TEST(ChatReply, ACutCallIsMarkedAndItsMarkupIsDropped) {
  const Case cases[] = {
      {kCoder, "So.<tool_call>\n<function=br", "|So."},
      {kHermes, R"(So.<tool_call>{"name": "br)", "|So."},
      {kCoder, "<function=brew><parameter=room>\nhal",
       R"(||brew {"room": "hal", "invalid_json": ""})"},
      {kCoder, "<function=brew><parameter=cups>\n2", R"(||brew {"invalid_json": "\n2"})"},
      {kPython, "<|run|>[f(a=[1, 2", R"(||f {"a":[1], "invalid_json": " 2"})"},
      {kChannels, "<|channel|>anal", "|"},
      {kThinking, tagged(kWaitJson), tagged(kWaitJson) + "|"},
  };
  for (const Case& test : cases) {
    EXPECT_EQ(summary(parse(
                  parser_for(test.chat_template), test.reply, [] { return 1; }, true)),
              test.expected);
  }
}

TEST(ChatReply, PutsReasoningWhereItIsAskedFor) {
  const Vocabulary vocabulary = load(kThinking, {}, {.reasoning_format = "none"});
  ChatRequest request = with_tools();
  const std::string reply = "Hm.\n</think>\n\nYes.";
  EXPECT_EQ(summary(parse(vocabulary.chat(request).parser, reply)), "|<think>" + reply);
  request.reasoning_format = "deepseek-legacy";
  EXPECT_EQ(summary(parse(vocabulary.chat(request).parser, reply)), "Hm.\n|<think>" + reply);
  request.reasoning_format = "deepseek";
  EXPECT_EQ(summary(parse(vocabulary.chat(request).parser, reply)), "Hm.|Yes.");
}

TEST(ChatReply, ARequestsEffortWinsOverNone) {
  const Vocabulary vocabulary = load(kThinking, {}, {.reasoning_effort = "none"});
  ChatRequest request = with_tools();
  EXPECT_EQ(summary(parse(vocabulary.chat(request).parser, "Hm.")), "|Hm.");
  request.reasoning_effort = "high";
  EXPECT_EQ(summary(parse(vocabulary.chat(request).parser, "Hm.")), "Hm.|");
}

TEST(ChatReply, AnyArgumentsCanBeSentBack) {
  for (const std::string value : {R"("\ud83d")", "1e999"}) {
    ChatRequest request = with_tools();
    request.messages.push_back(
        parse(parser_for(kHermes), tagged(R"({"name": "f", "arguments": {"a": )" + value + "}}")));
    request.messages.push_back({"user", "Again"});
    EXPECT_THAT(load(kHermes).chat(request).prompt, testing::HasSubstr("invalid_json"));
  }
}

TEST(ChatReply, DamagedRepliesLoseNoText) {
  std::mt19937 random(1);
  for (const Case& test : kCases) {
    const ReplyParser parser = parser_for(test.chat_template);
    for (int round = 0; round < 200; ++round) {
      std::string reply = test.reply;
      const std::string& other = kCases[random() % std::size(kCases)].reply;
      reply.insert(random() % reply.size(), other.substr(random() % other.size(), random() % 20));
      reply.erase(random() % reply.size(), random() % 3);
      // Only a call's id and type, and the keys that they replace, are ever dropped.
      const bool has_extras =
          reply.find("id") != std::string::npos || reply.find("type") != std::string::npos ||
          reply.find("[CALL_ID]") != std::string::npos ||
          reply.find("[ARGS]") != std::string::npos || test.chat_template == kOwnKeys;
      reply.insert(random() % (reply.size() + 1), "@");
      reply.resize(reply.size() - random() % 2 * (random() % reply.size()));
      const Message message = parse(parser, reply);
      ASSERT_EQ(parse(parser, reply, [&] { return random() % 7; }), message) << reply;
      const std::string text = summary(message);
      if (has_extras) continue;
      ASSERT_EQ(std::count(text.begin(), text.end(), '@'),
                std::count(reply.begin(), reply.end(), '@'))
          << reply;
    }
  }
}

TEST(ChatReply, ArgumentsAreAlwaysValidJson) {
  const ReplyParser parser = parser_for(kHermes);
  const std::string parts[] = {"{",  "}",      "[", "]", ",", ":", " ", "\"a\"", "\"a\":", "\"",
                               "\\", "\\u00e", "1", "0", "-", ".", "e", "true",  "None",   "\n"};
  std::mt19937 random(2);
  int finished = 0;
  for (int round = 0; round < 30000; ++round) {
    std::string arguments = R"({"a":)";
    for (size_t count = random() % 6; count > 0; --count) {
      arguments += parts[random() % std::size(parts)];
    }
    arguments += '}';
    const Message message = parse(parser, tagged(R"({"name":"f","arguments":)" + arguments + "}"));
    const std::string& parsed = message.tool_calls.at(0).arguments;
    if (nlohmann::json::accept(arguments) && arguments.find('\n') == std::string::npos) {
      ASSERT_EQ(parsed, arguments);
    }
    ASSERT_TRUE(nlohmann::json::accept(parsed)) << arguments;
    finished += parsed.find("invalid_json") == std::string::npos ? 1 : 0;
  }
  EXPECT_GT(finished, 1000);
}

TEST(ChatReply, StreamsArgumentsAsTheyCome) {
  for (const auto& [chat_template, start] :
       {std::pair{kHermes, R"(<tool_call>{"name": "brew", "arguments": {"room": ")"},
        std::pair{kCoder, "<tool_call>\n<function=brew>\n<parameter=room>\n"}}) {
    ReplyParser parser = parser_for(chat_template);
    EXPECT_EQ(parser.push(start).at(0).name, "brew");
    EXPECT_EQ(parser.push("hall").at(0).text, "hall");
  }
}

TEST(ChatReply, LongRepliesTakeLinearTime) {
  for (const Case& test : {Case{kHermes, R"(<tool_call>{"name":"f","arguments":{"a":)", "["},
                           Case{kHermes, "", "<tool_call>"}, Case{kHermes, "a", " "},
                           Case{kCoder, "<function=brew><parameter=cups>", "\n</parameter"},
                           Case{kSmall, "", "[TOOL_CALLS]"}}) {
    std::string reply = test.reply;
    while (reply.size() < 200'000) reply += test.expected;
    const Message message = parse(parser_for(test.chat_template), reply, [] { return 64; });
    EXPECT_GT(summary(message).size(), 199'900U);
  }
}

TEST(ChatReply, IdsRepeatOnlyForTheSameCall) {
  const std::string reply = tagged(kWaitJson) + tagged(kWaitJson);
  const auto calls = parse(parser_for(kHermes), reply).tool_calls;
  EXPECT_EQ(parse(parser_for(kHermes), reply).tool_calls, calls);
  EXPECT_NE(calls.at(0).id, calls.at(1).id);
  ChatRequest later = with_tools();
  later.messages.push_back({"user", "Again"});
  EXPECT_NE(parse(load(kHermes).chat(later).parser, reply).tool_calls.at(0).id, calls[0].id);
  EXPECT_THAT(parse(parser_for(kSmall), "[TOOL_CALLS]wait[ARGS]{}").tool_calls.at(0).id,
              MatchesRegex("[a-zA-Z0-9]{9}"));
}

TEST(ChatReply, FollowsTheToolOptions) {
  const Vocabulary vocabulary = load(kHermes);
  ChatRequest request = with_tools();
  const Chat free = vocabulary.chat(request, {.max_tokens = 5});
  EXPECT_EQ(free.request.grammar, "");
  EXPECT_EQ(free.request.max_tokens, 5);
  EXPECT_THAT(free.request.preserved_tokens,
              IsSupersetOf({"<tool_call>", "</tool_call>", "</think>"}));

  const std::string reply = tagged(kBrewJson) + tagged(kWaitJson);
  request.parallel_tool_calls = false;
  EXPECT_EQ(summary(parse(vocabulary.chat(request).parser, reply)), "|" + kOne);
  request.tool_choice = ToolChoice::none;
  EXPECT_EQ(summary(parse(vocabulary.chat(request).parser, reply)), "|" + reply);
}

bool allows(const Chat& chat, const std::string& reply) {
  grammar::Recognizer recognizer(grammar::parse_gbnf(chat.request.grammar, grammar::TokenIndex()));
  const grammar::State state = recognizer.step(recognizer.start(), reply);
  return state != grammar::kDead && recognizer.may_end(state);
}

TEST(ChatGrammar, DemandsValidCallsInEachFormat) {
  const std::string list = "[" + kBrewJson + ", " + kWaitJson + "]";
  const Case cases[] = {
      {kHermes, tagged(kBrewJson) + "\n" + tagged(kWaitJson)},
      {kPlain, tagged(kBrewJson) + "\n" + tagged(kWaitJson)},
      {kCoder, xml({{"cups", "2"}}) + "\n" + tagged("<function=wait>\n</function>")},
      {kLlama, kLlamaJson + R"(; {"name": "wait", "parameters": {}})"},
      {kNemo, "[TOOL_CALLS]" + list},
      {kSmall, R"([TOOL_CALLS]brew[CALL_ID]abcdefghi[ARGS]{"cups": 2}[TOOL_CALLS]wait[ARGS]{})"},
      {kGranite, "<|tool_call|>" + list},
      {kKeyed, "<call>brew<key>cups</key><is>2</is></call><call>wait</call>"},
      {kTyped,
       R"(<｜calls｜><｜use tool="brew" n="0"><｜arg key="cups" text="no">2</｜arg></｜use>)"
       R"(<｜use tool="wait" n="1"></｜use></｜calls｜>)"},
      {kPython, "<|run|>[brew(cups= 2), wait()]<|ran|>"},
      {kRawQuotes, "<|do>call:brew{cups: 2}<do|><|do>call:wait{}<do|>"},
  };
  for (const Case& test : cases) {
    SCOPED_TRACE(test.reply);
    const Vocabulary vocabulary = load(test.chat_template);
    ChatRequest request = with_tools();
    request.tool_choice = ToolChoice::required;
    const Chat chat = vocabulary.chat(request);
    EXPECT_TRUE(allows(chat, test.reply));
    EXPECT_EQ(summary(parse(chat.parser, test.reply)), "|" + kBoth);
    EXPECT_FALSE(allows(chat, ""));
    EXPECT_FALSE(allows(chat, "Sure. " + test.reply));
    EXPECT_FALSE(allows(chat, std::string(test.reply).insert(test.reply.find('2'), "1")));
    request.parallel_tool_calls = false;
    EXPECT_FALSE(allows(vocabulary.chat(request), test.reply));
  }
}

TEST(ChatGrammar, HoldsOnlyAStrictToolsCallsToItsSchema) {
  const std::string odd_wait = R"({"name": "wait", "arguments": {"x": 1}})";
  const Case cases[] = {
      {kHermes, tagged(kBrewJson) + "\n" + tagged(odd_wait)},
      {kMayThink, "<think>Hm.</think>" + tagged(kBrewJson) + tagged(odd_wait) + "\n"},
      {kCoder, xml({{"cups", "2"}}) +
                   "\n<function=wait>\n<parameter=x>\n1\n</parameter>\n</function>\n</tool_call>"},
      {kLlama, kLlamaJson + R"(; {"name": "wait", "parameters": {"x": 1}})"},
      {kNemo, "[TOOL_CALLS][" + kBrewJson + ", " + odd_wait + "]"},
      {kSmall, R"([TOOL_CALLS]brew[ARGS]{"cups": 2}[TOOL_CALLS]wait[ARGS]{"x": 1})"},
      {kGranite, "<|tool_call|>[" + kBrewJson + ", " + odd_wait + "]"},
      {kKeyed, "<call>brew<key>cups</key><is>2</is></call><call>wait<key>x</key><is></is></call>"},
      {kPython, "<|run|>[brew(cups=2), wait(x=['a', None])]<|ran|>"},
      {kRawQuotes, "<|do>call:brew{cups:2}<do|><|do>call:wait{x:{y:<|q|>z<|q|>}}<do|>"},
  };
  const std::string prose = "If 1 <2, <tool_cal [TOOL_ <function {x} <|tool.";
  for (const Case& test : cases) {
    SCOPED_TRACE(test.reply);
    const Vocabulary vocabulary = load(test.chat_template);
    ChatRequest request = with_tools();
    EXPECT_EQ(vocabulary.chat(request).request.grammar, "");
    request.tools[0].insert(request.tools[0].find("\"name\""), R"("strict": true, )");
    const Chat chat = vocabulary.chat(request);
    EXPECT_TRUE(allows(chat, prose));
    EXPECT_EQ(parse(chat.parser, prose).content, prose);
    EXPECT_TRUE(allows(chat, test.reply));
    EXPECT_EQ(parse(chat.parser, test.reply).tool_calls.size(), 2);
    const std::string too_many = std::string(test.reply).insert(test.reply.find('2'), "1");
    EXPECT_FALSE(allows(chat, too_many));
    if (test.chat_template != kHermes) continue;
    EXPECT_TRUE(allows(chat, prose + test.reply));
    EXPECT_EQ(parse(chat.parser, prose + test.reply).tool_calls.size(), 2);
    EXPECT_FALSE(allows(chat, prose + too_many));
  }
}

TEST(ChatGrammar, DemandsTheNamedTool) {
  ChatRequest request = with_tools();
  request.tool_choice = ToolChoice::named;
  request.tool_name = "brew";
  const Chat chat = load(kCoder).chat(request);
  const std::string reply =
      xml({{"cups", "2"}, {"room", "<b>\n</param"}, {"tea", "green"}, {"note", "\"1\""}});
  EXPECT_TRUE(allows(chat, reply));
  EXPECT_EQ(summary(parse(chat.parser, reply)),
            R"(||brew {"cups": 2, "room": "<b>\n</param", "tea": "green", "note": "1"})");
  EXPECT_FALSE(allows(chat, reply + reply));
  EXPECT_FALSE(allows(chat, tagged("<function=wait>\n</function>")));
  EXPECT_FALSE(allows(chat, xml({{"room", "hall"}})));
  EXPECT_FALSE(allows(chat, xml({{"cups", "2"}, {"tea", "red"}})));
  EXPECT_FALSE(allows(chat, xml({{"cups", "2"}, {"room", "a</parameter>b"}})));
}

TEST(ChatGrammar, SplitsASchemaWithAnIdAndForbiddenParameters) {
  ChatRequest request = with_tools();
  request.tool_choice = ToolChoice::required;
  request.tools = {R"({"name": "brew", "parameters": {"$id": "urn:brew", "properties": {
      "cups": {"$ref": "#/$defs/a"}, "room": false, "tea": {"not": {}}},
      "$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"const": 2}}}})"};
  const Chat chat = load(kCoder).chat(request);
  EXPECT_TRUE(allows(chat, xml({{"cups", "2"}})));
  EXPECT_FALSE(allows(chat, xml({{"cups", "3"}})));
  EXPECT_FALSE(allows(chat, xml({{"room", "2"}})));
}

TEST(ChatGrammar, TakesArgumentsInAnyOrder) {
  ChatRequest request = with_tools();
  request.tool_choice = ToolChoice::required;
  const Chat tags = load(kCoder).chat(request);
  EXPECT_TRUE(allows(tags, xml({{"tea", "green"}, {"hot", "True"}, {"cups", "2"}})));
  EXPECT_FALSE(allows(tags, xml({{"cups", "2"}, {"hot", "True"}, {"cups", "2"}})));
  EXPECT_TRUE(allows(load(kRawQuotes).chat(request),
                     "<|do>call:brew{tags:[<|q|>a\"<|q|>],tea:<|q|>green<|q|>,cups:2}<do|>"));

  // The grammar remembers six arguments, and takes more in other ways.
  const auto allows_keys = [&](const std::string& required, std::string_view keys) {
    nlohmann::json schema = {{"required", nlohmann::json::array()}};
    for (const char key : std::string_view("abcdefghi")) {
      schema["properties"][std::string{key}] = {{"const", 1}};
    }
    for (const char key : required) schema["required"].push_back(std::string{key});
    request.tools = {nlohmann::json{{"name", "f"}, {"parameters", schema}}.dump()};
    std::string members;
    for (const char key : keys) members += format("{}\"{}\": 1", members.empty() ? "" : ", ", key);
    return allows(load(kHermes).chat(request),
                  tagged(R"({"name": "f", "arguments": {)" + members + "}}"));
  };
  EXPECT_TRUE(allows_keys("", ""));
  EXPECT_TRUE(allows_keys("ai", "ihgfedcba"));
  EXPECT_FALSE(allows_keys("ai", "hgfedcba"));
  EXPECT_TRUE(allows_keys("abcdefg", "iabchdefg"));
  EXPECT_FALSE(allows_keys("abcdefg", "iabchdef"));
}

TEST(ChatGrammar, LeavesRoomForReasoning) {
  ChatRequest conversation{.messages = {{"user", "Hi"}}};
  Request request{.json_schema = R"({"type": "integer"})"};
  EXPECT_EQ(load(kHermes).chat(conversation, request).request.json_schema, request.json_schema);

  const Chat optional = load(kMayThink).chat(conversation, request);
  EXPECT_TRUE(allows(optional, "7"));
  EXPECT_TRUE(allows(optional, "<think>\n1 << 2 </th </think <</think>\n\n7"));
  EXPECT_FALSE(allows(optional, "<think>Hm.</think>No.</think>7"));
  EXPECT_FALSE(allows(optional, "<think>Hm.</think>"));
  EXPECT_TRUE(allows(load(kGranite).chat(conversation, request),
                     "<think>Hm.</think><response>7</response>"));
  EXPECT_TRUE(allows(load(kChannels).chat(conversation, request),
                     "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
                     "<|channel|>final<|message|>7"));

  request.json_schema.clear();
  request.grammar = "# root\nroot ::= \"root\" | [root] root";
  const Chat opened = load(kThinking).chat(conversation, request);
  EXPECT_TRUE(allows(opened, "Hm.</think>troot"));
  EXPECT_FALSE(allows(opened, "root"));

  conversation.tools = {kBrew};
  const Chat either = load(kMayThink).chat(conversation, request);
  EXPECT_TRUE(allows(either, "root"));
  EXPECT_TRUE(allows(either, "<think>Hm.</think>\n" + tagged(kBrewJson)));
}

TEST(ChatGrammar, LeavesAGrammarWithTriggersAsItIs) {
  const Request lazy{.grammar = R"(root ::= "7")", .grammar_triggers = {"</think>"}};
  const Request made = load(kMayThink).chat({{{"user", "Hi"}}}, lazy).request;
  EXPECT_EQ(made.grammar, lazy.grammar);
  EXPECT_EQ(made.grammar_triggers, lazy.grammar_triggers);
}

/// Takes random bytes that the grammar allows, leaning towards those that end things.
std::string random_reply(grammar::Recognizer& recognizer, std::mt19937& random) {
  const std::string_view endings[] = {"</think>", "[/THINK]", "\n</parameter>", "\"",      "'",
                                      "</is>",    "<|q|>",    "</｜arg>",       "<|end|>", "｜"};
  std::string reply;
  for (grammar::State state = recognizer.start(); !recognizer.may_end(state);) {
    std::string next(1, static_cast<char>(random() % 128));
    if (random() % 16 == 0) next = endings[random() % std::size(endings)];
    recognizer.renew_allowance();
    if (recognizer.step(state, next) == grammar::kDead) continue;
    state = recognizer.step(state, next);
    reply += next;
  }
  return reply;
}

TEST(ChatGrammar, WhateverItAllowsParsesAsAValidCall) {
  std::mt19937 random(3);
  ChatRequest request = with_tools();
  request.tool_choice = ToolChoice::named;
  request.tool_name = "brew";
  for (const std::string& source :
       {kMayThink, kThinking, kCoder, kLlama, kNemo, kSmall, kGranite, kKeyed, kTyped, kPython,
        kRawQuotes, kNamedIds, kOwnKeys, kChannels}) {
    const Chat chat = load(source).chat(request);
    grammar::Recognizer recognizer(
        grammar::parse_gbnf(chat.request.grammar, grammar::TokenIndex()));
    for (int round = 0; round < 20; ++round) {
      const std::string reply = random_reply(recognizer, random);
      SCOPED_TRACE(reply);
      const Message message = parse(chat.parser, reply);
      EXPECT_EQ(message.content, "");
      ASSERT_EQ(message.tool_calls.size(), 1U);
      const auto arguments = nlohmann::json::parse(message.tool_calls[0].arguments);
      EXPECT_LE(arguments.at("cups").get<double>(), 9);
      EXPECT_THAT(arguments.value("tea", "green"), testing::AnyOf("green", "black"));
    }
  }
}

}  // namespace
}  // namespace suri::test
