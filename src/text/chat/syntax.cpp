#include "text/chat/syntax.h"

#include <algorithm>
#include <utility>

namespace suri::chat {
namespace {

bool is_whole_tag(const Atom& atom) {
  return atom.kind == Atom::Kind::tag && (atom.text.ends_with('>') || atom.text.ends_with(']'));
}

/// Lists a reply's markers. Of two that match the same text, the earlier one wins.
class MarkerList {
 public:
  explicit MarkerList(const ReplySyntax& syntax)
      : syntax_(syntax),
        call_(syntax.call),
        shapes_content_(syntax.is_constrained && !syntax.has_free_content) {}

  std::vector<Marker> list() {
    if (syntax_.tools) {
      for (const Markup& head : call_.heads) add_head(head);
      add_call_ends();
      if (!syntax_.is_constrained) add_guesses();
    }
    const ReplyFormat& format = syntax_.format;
    for (const Markup& piece : pieces(format.answer_closer)) {
      if (!has_tag(piece)) continue;
      add({piece, Action::drop,
           format.answer_openers.empty() ? Place::anywhere : Place::in_opened_answer});
      add({piece, Action::drop, Place::after_call});
    }
    if (!shapes_content_) add_strays();
    return std::move(markers_);
  }

 private:
  using Action = Marker::Action;
  using Place = Marker::Place;
  using Trust = Marker::Trust;

  void add(Marker marker) {
    // Under a grammar, a marker in the content is part of what the client asked for.
    if (shapes_content_ && !syntax_.is_continuation && marker.is_call() &&
        marker.place == Place::anywhere) {
      marker.place = Place::outside_text;
    }
    const auto covers = [&](const Marker& other) {
      return other.markup == marker.markup && other.action == marker.action &&
             other.place == marker.place;
    };
    if (std::none_of(markers_.begin(), markers_.end(), covers)) {
      markers_.push_back(std::move(marker));
    }
  }

  /// A call's marker ends with the bracket that opens its object or its arguments, if it has one.
  void add_head(Markup head) {
    const Action action = call_.object_keys.empty() ? Action::call : Action::object_call;
    if (action == Action::object_call) {
      while (!head.empty() && head.back().text != "{") head.pop_back();
      if (head.empty()) return;
    } else if (call_.arguments.notation != Notation::tags) {
      head.push_back({Atom::Kind::symbol, call_.arguments.brackets.substr(0, 1)});
    }
    const auto add_start = [&](const Markup& start) {
      const bool is_tagged = std::any_of(start.begin(), start.end(), is_whole_tag);
      add({start, action, is_distinctive(start) ? Place::anywhere : Place::outside_text,
           is_tagged ? Trust::any_name : Trust::offered_name});
    };
    add_start(joined({call_.opener, head}));
    if (is_distinctive(head)) return add_start(head);
    if (!is_blank(call_.opener)) {
      add({head, action, Place::after_call});
      if (!syntax_.is_constrained) add({head, action, Place::outside_text, Trust::guess});
    } else if (call_.separator && is_distinctive(*call_.separator)) {
      add_start(joined({*call_.separator, head}));
    }
  }

  /// Each piece is dropped by itself, since models leave some out.
  void add_call_ends() {
    const size_t read = call_.object_keys.empty() ? 0 : find_atom(call_.tail, "}") + 1;
    const Atoms tail = Atoms(call_.tail).subspan(std::min(read, call_.tail.size()));
    for (const Atoms end : {tail, Atoms(call_.closer)}) {
      for (Markup& piece : pieces(end)) add({std::move(piece), Action::drop, Place::after_call});
    }
    for (Markup& piece : pieces(call_.separator.value_or(Markup()))) {
      add({std::move(piece), Action::drop, Place::after_call});
    }
    // Models often close one brace too many.
    if (call_.arguments.notation != Notation::tags)
      add({markup("}"), Action::drop, Place::after_call});
  }

  /// Whatever their format, models fall back on a call in JSON.
  void add_guesses() {
    for (const char* start : {"{", "[{", "```{", "```json{", "```json[{"}) {
      add({markup(start), Action::object_call, Place::outside_text, Trust::guess});
    }
    const Markup own = joined({call_.opener, call_.heads[0]});
    const size_t tag = find_tag(own);
    const bool has_own_tag = tag < own.size() && is_whole_tag(own[tag]);
    for (const std::string& start :
         {has_own_tag ? own[tag].text : "<tool_call>", {"<tool_call>"}}) {
      add({markup(start + '{'), Action::object_call, Place::anywhere, Trust::guess});
    }
    for (const char* end : {",", "]", "```", "</tool_call>"}) {
      add({markup(end), Action::drop, Place::after_guess});
    }
    if (!call_.object_keys.empty() || is_blank(call_.opener)) return;
    // Such as a list of Python's calls without its first tag.
    if (const Markup rest(own.begin() + 1, own.end());
        tag == 0 && !is_distinctive(rest) && call_.arguments.notation == Notation::code) {
      add({joined({rest, markup(call_.arguments.brackets.substr(0, 1))}), Action::call,
           Place::outside_text, Trust::guess});
    }
  }

  /// Markup that turns up in the middle of an answer.
  void add_strays() {
    const ReplyFormat& format = syntax_.format;
    const std::vector<Markup> closing = pieces(format.thought.closer);
    if (closing.size() > 1 && has_tag(format.thought.closer) && !format.answer_openers.empty()) {
      // The reply is a series of messages, and the closer leads from any one to the next.
      add({format.thought.opener, Action::think});
      for (const Markup& opener : format.answer_openers) add({opener});
      for (const Markup& piece : closing) {
        if (has_tag(piece)) add({piece});
      }
    } else if (format.shows_thought) {
      add({format.thought.closer, Action::drop, Place::line_start});
    }
    // Tags of these shapes are control tokens, which are shown only so that we can read them.
    for (const Atom& atom : all_markup(format, syntax_.tools ? &call_ : nullptr)) {
      const bool is_control =
          atom.text.starts_with("<|") || atom.text.ends_with("|>") || atom.text.ends_with("｜>");
      if (is_control && is_whole_tag(atom)) add({{atom}});
    }
  }

  const ReplySyntax& syntax_;
  const CallFormat& call_;
  bool shapes_content_;
  std::vector<Marker> markers_;
};

}  // namespace

std::shared_ptr<const ReplySyntax> with_markers(ReplySyntax syntax) {
  syntax.markers = MarkerList(syntax).list();
  return std::make_shared<const ReplySyntax>(std::move(syntax));
}

bool is_distinctive(Atoms start) {
  int symbols = 0;
  for (const Atom& atom : start) {
    if (atom.text == kNameHole || atom.text == "{") break;
    if (atom.kind == Atom::Kind::tag || atom.kind == Atom::Kind::word) return true;
    if (atom.kind == Atom::Kind::symbol) ++symbols;
  }
  return symbols >= 3;
}

uint64_t extend_hash(uint64_t hash, std::string_view bytes) {
  for (const char byte : bytes) {
    hash = (hash + static_cast<uint8_t>(byte) + 1) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  return hash;
}

std::string call_id(uint64_t history, bool is_short) {
  constexpr std::string_view kAlphabet =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::string id = is_short ? "" : "call_";
  for (int length = is_short ? 9 : 16; length > 0; --length) {
    history = extend_hash(history, "id");
    id += kAlphabet[history % kAlphabet.size()];
  }
  return id;
}

}  // namespace suri::chat
