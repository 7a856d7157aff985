#include "text/chat/learning.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/format.h"
#include "text/chat/json_scanner.h"
#include "text/chat/json_text.h"
#include "text/chat/reply_reader.h"

namespace suri::chat {
namespace {

constexpr std::string_view kThoughtHole = "$thought$";
constexpr std::string_view kAnswerHole = "$answer$";
constexpr std::string_view kValueHole = "$value$";

constexpr const char* kThoughtSpecimen = "probe-thought";
constexpr const char* kAnswerSpecimen = "probe-answer";
constexpr std::string_view kNumberSpecimen = "70707";
constexpr std::string_view kTextSpecimen = "\"probe-value\"";

/// A template writes less than this around one reply. It bounds all that is learnt.
constexpr size_t kMaxSpecimenBytes = 8192;

/// A reply of `count` calls, each with two arguments of this JSON value.
Message calling(int count, std::string_view value) {
  Message reply{"assistant"};
  for (int index = 1; index <= count; ++index) {
    reply.tool_calls.push_back({format("probe000{}", index), std::string(kProbeTool),
                                format(R"({{"probe_a": {0}, "probe_b": {0}}})", value)});
  }
  return reply;
}

/// The template's markup, with holes for what the invented reply said.
Markup with_holes(std::string text) {
  if (text.size() > kMaxSpecimenBytes) return {};
  constexpr std::string_view kHoles[][2] = {
      {kProbeTool, kNameHole},       {"probe_a", kKeyHole},
      {"probe_b", kKeyHole},         {"probe0001", kIdHole},
      {"probe0002", kIdHole},        {"probe-value", kValueHole},
      {kNumberSpecimen, kValueHole}, {kThoughtSpecimen, kThoughtHole},
      {kAnswerSpecimen, kAnswerHole}};
  for (const auto& [specimen, hole] : kHoles) {
    for (size_t at = 0; (at = text.find(specimen, at)) != std::string::npos;) {
      text.replace(at, specimen.size(), hole);
    }
  }
  return markup(text);
}

/// The atoms from `begin` up to `end`, of those that there are.
Markup slice(Atoms atoms, size_t begin, size_t end = SIZE_MAX) {
  end = std::min(end, atoms.size());
  return joined({atoms.first(end).subspan(std::min(begin, end))});
}

size_t shared_start(Atoms a, Atoms b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

size_t shared_end(Atoms a, Atoms b) {
  return std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
}

bool ends_in(Atoms atoms, Atoms ending) {
  return trimmed(spell(atoms)).ends_with(trimmed(spell(ending)));
}

size_t find_hole(Atoms atoms, size_t from = 0) {
  while (from < atoms.size() && atoms[from].kind != Atom::Kind::hole) ++from;
  return from;
}

bool holds(Atoms atoms, std::string_view text) { return find_atom(atoms, text) < atoms.size(); }

/// The last tag before `end`, or `SIZE_MAX`.
size_t last_tag(Atoms atoms, size_t end) {
  while (end > 0 && atoms[end - 1].kind != Atom::Kind::tag) --end;
  return end - 1;
}

/// The last atom before `end` that is not a space, or the first of all.
size_t solid_before(Atoms atoms, size_t end) {
  while (end > 1 && atoms[end - 1].kind == Atom::Kind::space) --end;
  return end == 0 ? 0 : end - 1;
}

/// Where the two arguments of the first call stand.
struct Layout {
  explicit Layout(Atoms calls) : key(find_atom(calls, kKeyHole)) {
    for (size_t at = 0; (at = find_atom(calls, kValueHole, at)) < calls.size();) {
      values.push_back(at++);
    }
    is_valid = values.size() >= 2 && key + 1 < values[0] && values[0] - key < values[1] - values[0];
    if (!is_valid) return;
    to_value = slice(calls, key + 1, values[0]);
    to_next_key = slice(calls, values[0] + 1, values[1] - (values[0] - key));
  }

  size_t key;
  std::vector<size_t> values;
  bool is_valid = false;
  Markup to_value;
  Markup to_next_key;
};

/// See `CallFormat::object_keys`.
std::vector<std::string> find_object_keys(const CallFormat& call) {
  const std::string head = spell(call.heads[0], {.name = kProbeTool});
  const std::string tail = spell(call.tail, {.name = kProbeTool});
  const size_t begin = head.rfind('{');
  if (begin == std::string::npos || call.arguments.notation != Notation::json) return {};
  const Json object = try_parse(head.substr(begin) + "{}" + tail.substr(0, tail.find('}') + 1));
  if (!object.is_object()) return {};
  std::vector<std::string> keys(2);
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (value.is_object()) {
      keys[1] = key;
    } else if (value.is_string() && value.get_ref<const std::string&>() == kProbeTool) {
      keys[0] = key;
    } else {
      keys.push_back(key);
    }
  }
  return keys[0].empty() ? std::vector<std::string>() : keys;
}

/// Models leave out the outer tags of a head, and the id that a tag introduces.
void add_shorter_heads(CallFormat& call) {
  const Markup head = call.heads[0];
  for (size_t at = find_tag(head) + 1; (at = find_tag(head, at)) < head.size(); ++at) {
    if (find_atom(head, kNameHole, at) < head.size()) call.heads.push_back(slice(head, at));
  }
  const size_t id = find_atom(head, kIdHole);
  if (id < head.size() && id > find_atom(head, kNameHole) && last_tag(head, id) == id - 1) {
    call.heads.push_back(joined({slice(head, 0, id - 1), slice(head, id + 1)}));
  }
}

class Learner {
 public:
  Learner(const Specimens& specimens, ReplyFormat assumed)
      : specimens_(specimens), prompt_(with_holes(specimens.prompt)), format_(std::move(assumed)) {}

  ReplyFormat learn() {
    const Markup plain = written({"assistant", kAnswerSpecimen}).reply;
    const size_t answer = find_atom(plain, kAnswerHole);
    learn_thought(slice(plain, 0, answer));
    if (answer < plain.size()) learn_answer(plain, answer);
    format_.call = learn_calls();
    if (format_.call && !reads_own_calls()) format_.call.reset();
    return std::move(format_);
  }

 private:
  /// A turn is what the prompt has already said of it, and then what the model would write.
  struct Turn {
    Markup header;
    Markup reply;
    /// What the prompt says that the turn does not.
    Markup unsaid;
  };

  Turn written(const Message& reply) const {
    Markup turn = with_holes(specimens_.turn(reply));
    size_t size = shared_start(prompt_, turn);
    Markup unsaid = slice(prompt_, size);
    // A template may follow any conversation with instructions, which start as a turn does.
    constexpr size_t kSureAtoms = 16;
    if (size > 0 && unsaid.size() > kSureAtoms) {
      const Atoms start = Atoms(prompt_).subspan(size - 1, kSureAtoms);
      const auto after_header = turn.begin() + static_cast<ptrdiff_t>(size);
      turn.erase(std::search(after_header, turn.end(), start.begin(), start.end()), turn.end());
    }
    // A prompt may differ from a finished turn in the middle, and still end as its header does.
    if (const size_t tag = last_tag(unsaid, unsaid.size()); tag != SIZE_MAX) {
      if (const size_t again = find_atom(turn, unsaid[tag].text, size);
          again < find_hole(turn, size)) {
        size = again + 1;
        size += shared_start(slice(unsaid, tag + 1), slice(turn, size));
        unsaid.clear();
      }
    }
    return {slice(turn, 0, size), slice(turn, size), std::move(unsaid)};
  }

  /// `plain_start` is what comes before an answer that follows no thought.
  void learn_thought(const Markup& plain_start) {
    Message call = calling(1, kTextSpecimen);
    call.reasoning = kThoughtSpecimen;
    const Turn answering = written({"assistant", kAnswerSpecimen, kThoughtSpecimen});
    const Turn acting = written(call);
    const auto after_thought = [](const Markup& reply) {
      const size_t begin = find_hole(reply) + 1;
      const bool is_first = begin < reply.size() && reply[begin - 1].text == kThoughtHole;
      return is_first ? slice(reply, begin, find_hole(reply, begin)) : Markup();
    };
    const Markup to_answer = after_thought(answering.reply);
    const Markup to_call = after_thought(acting.reply);

    // Some templates keep a thought only beside a call.
    const bool shows_answer = !is_blank(to_answer) && holds(answering.reply, kAnswerHole);
    Markup closer = shows_answer ? to_answer : slice(to_call, 0, find_tag(to_call) + 1);
    if (!shows_answer && !has_tag(closer)) return;
    if (shows_answer) {
      // The closer stops short of what opens any answer, and of where a call would differ.
      const Markup opener = tight(plain_start);
      const bool has_empty_thought = holds(opener, pieces(closer).at(0).at(0).text);
      if (!has_empty_thought && shared_end(closer, opener) == opener.size()) {
        closer.resize(closer.size() - opener.size());
      }
      const size_t shared = last_tag(closer, shared_start(closer, to_call)) + 1;
      if (shared > 0 && find_tag(closer, shared) < closer.size()) closer.resize(shared);
      after_closer_ = tight(slice(to_answer, closer.size()));
    }
    Markup opener = thought_opener(shows_answer ? answering : acting, closer);
    if (is_blank(opener) || is_blank(closer)) return;
    format_ = {.thought = {std::move(opener), std::move(closer)}, .shows_thought = true};
  }

  Markup thought_opener(const Turn& turn, const Markup& closer) const {
    Markup opener = slice(turn.reply, 0, find_hole(turn.reply));
    if (!is_blank(opener) || is_blank(closer)) return opener;
    // The prompt has opened the thought.
    const std::string first = pieces(closer).at(0).at(0).text;
    if (first.starts_with("</") && first.ends_with('>')) {
      const Markup pair = markup('<' + first.substr(2));
      const size_t tag = last_tag(turn.header, turn.header.size());
      return ends_in(turn.header, pair) && tag != SIZE_MAX ? slice(turn.header, tag) : pair;
    }
    if (!is_blank(turn.unsaid) && !holds(turn.unsaid, first)) return turn.unsaid;
    // Its last tags do so, of which we need enough to tell it from a prompt that opens none.
    const Markup thoughtless = with_holes(specimens_.thoughtless_prompt);
    for (size_t tag = turn.header.size(); (tag = last_tag(turn.header, tag)) != SIZE_MAX;) {
      opener = slice(turn.header, tag);
      if (thoughtless == prompt_ || !ends_in(thoughtless, opener)) break;
    }
    return opener;
  }

  /// Templates write an empty thought, or half of one, before a reply that has none.
  Markup without_thought(Markup reply) const {
    for (const Markup* edge : {&format_.thought.closer, &format_.thought.opener}) {
      const Markup sought = tight(*edge);
      const auto payload = reply.begin() + static_cast<ptrdiff_t>(find_hole(reply));
      const auto found = std::search(reply.begin(), payload, sought.begin(), sought.end());
      if (found != payload) reply.erase(reply.begin(), found + std::ssize(sought));
    }
    // The first word may need its space.
    return tight(reply);
  }

  /// How much of `text` comes before a token that ends the reply.
  size_t before_end_token(std::string_view text) const {
    size_t size = text.size();
    for (const std::string& end : specimens_.end_texts) {
      if (!end.empty()) size = std::min(size, text.find(end));
    }
    return size;
  }

  /// What the model writes of the markup that ends a turn.
  Markup without_turn_end(Atoms ending) const {
    std::string text;
    for (const Atom& atom : ending) text += atom.text;
    size_t size = before_end_token(text);
    if (size == text.size() && !turn_end_.empty()) {
      const bool is_tag = has_tag(markup(turn_end_));
      if (is_tag || trimmed(text).ends_with(turn_end_)) {
        size = std::min(size, is_tag ? text.find(turn_end_) : text.rfind(turn_end_));
      }
    }
    text.resize(size);
    text.erase(text.find_last_not_of(kSpaces) + 1);
    return markup(text);
  }

  void learn_answer(const Markup& plain, size_t answer) {
    // A vocabulary may not know the template's end of turn, which is then taken to be its last tag.
    const Markup ending = slice(plain, answer + 1);
    const size_t tag = last_tag(ending, ending.size());
    turn_end_ = tag == SIZE_MAX ? std::string(trimmed(spell(ending))) : ending[tag].text;
    if (const Markup closer = tight(without_turn_end(ending)); has_tag(closer)) {
      format_.answer_closer = closer;
    }
    Markup opener = without_thought(slice(plain, 0, answer));
    if (opener.empty()) opener = after_closer_;
    if (!opener.empty() && find_hole(opener) == opener.size()) format_.answer_openers = {opener};
  }

  Markup calls(int count, std::string_view value) const {
    Markup reply = without_thought(written(calling(count, value)).reply);
    for (Atom& atom : reply) {
      if (atom.text.find_first_not_of("0123456789") == std::string::npos) {
        atom = {Atom::Kind::hole, std::string(kNumberHole)};
      }
    }
    return reply;
  }

  /// The first call's arguments, as a range of atoms.
  struct Extent {
    size_t begin = 0;
    size_t end = 0;
  };

  /// JSON and code have brackets around their arguments.
  std::optional<Extent> learn_brackets(const Markup& one, const Layout& layout,
                                       ArgumentFormat& arguments) const {
    size_t begin = solid_before(one, layout.key);
    if (one[begin].text == "\"" || one[begin].text == "'") {
      begin = solid_before(one, begin);
      if (one[begin].text != "{") return {};
    } else {
      const std::string to_text(trimmed(spell(Layout(calls(1, kTextSpecimen)).to_value)));
      const bool has_bracket = one[begin].text == "{" || one[begin].text == "(";
      if (!has_bracket || to_text.size() < 2 || (to_text[0] != ':' && to_text[0] != '=')) return {};
      arguments = {Notation::code, one[begin].text == "{" ? "{}" : "()", to_text.substr(0, 1),
                   std::string(trimmed(std::string_view(to_text).substr(1)))};
    }
    return Extent{begin, find_atom(one, arguments.brackets.substr(1), layout.values[1]) + 1};
  }

  /// What stands between two arguments ends the first, as at the end of the call, and opens the
  /// second, as at its start.
  std::optional<Extent> learn_tags(const Markup& one, const Layout& layout,
                                   ArgumentFormat& arguments) const {
    const Markup& between = layout.to_next_key;
    size_t opening = shared_end(between, slice(one, 0, layout.key));
    const auto ends_a_tag = [](const Atom& atom) { return atom.text == ">" || atom.text == "\""; };
    while (opening > 0 && ends_a_tag(between[between.size() - opening])) --opening;
    const Markup rest = slice(between, 0, between.size() - opening);
    const size_t closing = shared_start(rest, slice(one, layout.values[1] + 1));
    arguments = {.notation = Notation::tags,
                 .before_value = slice(one, layout.key - opening, layout.values[0]),
                 .after_value = slice(rest, 0, closing),
                 .separator = slice(rest, closing)};
    if (is_blank(arguments.after_value) || is_blank(layout.to_value)) return {};
    // A list that becomes tags of its own would be misread as a string.
    if (const Layout list(calls(1, format("[{}]", kTextSpecimen))); list.is_valid) {
      const size_t quote = solid_before(list.to_value, list.to_value.size());
      if (list.to_value[solid_before(list.to_value, quote)].text != "[" ||
          list.to_value[quote].kind != Atom::Kind::symbol) {
        return {};
      }
    }
    const Markup to_markup = Layout(calls(1, R"("probe-value <\n")")).to_value;
    arguments.has_cdata = spell(to_markup).ends_with(kCdataOpener);
    learn_types(layout.to_value, opening + 1, arguments);
    return Extent{layout.key - opening, layout.values[1] + 1 + closing};
  }

  /// `to_number` leads from a key to a number, and is at `offset` in `before_value`.
  void learn_types(const Markup& to_number, size_t offset, ArgumentFormat& arguments) const {
    const Markup to_text = Layout(calls(1, kTextSpecimen)).to_value;
    arguments.has_json_values = to_text == joined({to_number, markup("\"")});
    const size_t word = shared_start(to_text, to_number);
    if (to_text.size() != to_number.size() || word == to_text.size()) return;
    arguments.text_type = to_text[word].text;
    arguments.before_value[offset + word] = {Atom::Kind::hole, std::string(kTypeHole)};
    std::vector<std::string>& types = arguments.other_types;
    for (const std::string_view value : {"7.5", "7", "true", "null", "[]", "{}"}) {
      const Markup reply = calls(1, value);
      const size_t at = find_atom(reply, kKeyHole) + 1 + word;
      if (at >= reply.size() || reply[at].text == arguments.text_type) continue;
      if (std::count(types.begin(), types.end(), reply[at].text) == 0) {
        types.push_back(reply[at].text);
      }
    }
  }

  std::optional<CallFormat> learn_calls() const {
    // A number shows the markup without quotes, but some templates take only strings.
    const std::string_view value =
        Layout(calls(1, kNumberSpecimen)).is_valid ? kNumberSpecimen : kTextSpecimen;
    const Markup one = calls(1, value);
    const Layout layout(one);
    if (!layout.is_valid) return {};
    CallFormat call;
    std::optional<Extent> extent = learn_brackets(one, layout, call.arguments);
    if (!extent) extent = learn_tags(one, layout, call.arguments);
    if (!extent) return {};
    const Markup start = slice(one, 0, extent->begin);
    call.heads = {start};
    call.tail = without_turn_end(slice(one, extent->end));

    // What stands between two calls is divided as that between two arguments was.
    const Markup two = calls(2, value);
    if (const std::vector<size_t> values = Layout(two).values; values.size() == 4) {
      const size_t before = layout.values[0] - extent->begin;
      const size_t after = extent->end - layout.values[1];
      const Markup between = slice(two, values[1] + after, values[2] - before);
      const Markup end = without_turn_end(slice(two, values[3] + after));
      const size_t head = shared_end(start, between);
      const Markup rest = slice(between, 0, between.size() - head);
      const size_t tail = shared_start(rest, end);
      const Markup opener = slice(start, 0, start.size() - head);
      if (const std::string text = spell(between);
          before_end_token(text) == text.size() && !holds(opener, kNameHole)) {
        call = {opener,
                {slice(start, opener.size())},
                call.arguments,
                slice(end, 0, tail),
                slice(rest, tail),
                slice(end, tail)};
      }
    }
    call.object_keys = find_object_keys(call);
    add_shorter_heads(call);
    return call;
  }

  bool reads_own_calls() const {
    const CallFormat& call = format_.call.value();
    const Message reply = calling(call.separator ? 2 : 1, kTextSpecimen);
    ReplySyntax syntax{.format = format_, .start = Start::at_answer, .call = call};
    const std::string tool = print(probe_tools()[0]);
    syntax.tools = std::make_shared<Tools>(read_tools({&tool, 1}));
    ReplyReader reader(with_markers(std::move(syntax)), "");
    reader.push(write_calls(call, reply.tool_calls));
    reader.finish(false);
    const auto is_same = [](const ToolCall& a, const ToolCall& b) {
      return a.name == b.name && try_parse(a.arguments) == try_parse(b.arguments);
    };
    const std::vector<ToolCall>& read = reader.message().tool_calls;
    return reader.message().content.empty() &&
           std::equal(read.begin(), read.end(), reply.tool_calls.begin(), reply.tool_calls.end(),
                      is_same);
  }

  const Specimens& specimens_;
  Markup prompt_;
  ReplyFormat format_;
  /// What a template writes between a thought's closer and the answer.
  Markup after_closer_;
  std::string turn_end_;
};

}  // namespace

const Json& probe_tools() {
  static const Json tools = Json::parse(R"([{"type": "function", "function": {"name": "probe_tool",
      "description": "A probe", "parameters": {"type": "object", "required": ["probe_a"],
      "properties": {"probe_a": {"type": "string", "description": "A key"},
                     "probe_b": {"type": "string", "description": "Another"}}}}}])");
  return tools;
}

ReplyFormat learn_format(const Specimens& specimens, ReplyFormat assumed) {
  return Learner(specimens, std::move(assumed)).learn();
}

}  // namespace suri::chat
