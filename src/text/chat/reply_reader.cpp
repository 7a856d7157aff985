#include "text/chat/reply_reader.h"

#include <utility>

namespace suri {

ReplyReader::ReplyReader(std::shared_ptr<const chat::ReplySyntax> syntax, std::string_view prompt)
    : syntax_(std::move(syntax)),
      splitter_(syntax_),
      thought_(syntax_, ChatDelta::Kind::reasoning),
      answer_(syntax_, ChatDelta::Kind::content),
      hash_(chat::extend_hash(0, prompt)) {
  // A client that looks for the thought in the content needs the opener that the prompt wrote.
  if (syntax_->thought_place != chat::ThoughtPlace::apart && !syntax_->is_continuation &&
      syntax_->start == chat::Start::in_thought) {
    emit(ChatDelta::Kind::content, chat::spell(syntax_->format.thought.opener));
  }
}

std::vector<ChatDelta> ReplyReader::push(std::string_view text) {
  take(splitter_.push(text));
  return std::exchange(deltas_, {});
}

std::vector<ChatDelta> ReplyReader::finish(bool is_cut_short) {
  take(splitter_.finish());
  for (chat::TextReader* reader : {&thought_, &answer_}) {
    reader->finish(is_cut_short);
    collect(*reader);
  }
  return std::exchange(deltas_, {});
}

void ReplyReader::take(const std::vector<chat::Stretch>& stretches) {
  using Kind = chat::Stretch::Kind;
  for (const auto& [kind, text] : stretches) {
    // Calls at the end of a thought are drafts only if something follows its closer.
    const bool is_edge = kind == Kind::edge || kind == Kind::gap;
    if (is_edge && thought_.ends_in_calls() &&
        syntax_->thought_place == chat::ThoughtPlace::apart) {
      is_edge_held_ = true;
      continue;
    }
    if (std::exchange(is_edge_held_, false)) {
      thought_.take_markup();
      collect(thought_);
    }
    if (kind == Kind::thought || kind == Kind::answer) {
      chat::TextReader& reader = kind == Kind::thought ? thought_ : answer_;
      for (const char& byte : text) {
        hash_ = chat::extend_hash(hash_, {&byte, 1});
        reader.take(byte);
        collect(reader);
      }
    } else if (kind == Kind::answer_opener) {
      answer_.take_markup();
    } else {
      thought_.take_markup();
      collect(thought_);
      if (syntax_->thought_place != chat::ThoughtPlace::apart) emit(ChatDelta::Kind::content, text);
    }
  }
}

void ReplyReader::collect(chat::TextReader& reader) {
  using Kind = ChatDelta::Kind;
  for (ChatDelta& delta : reader.deltas) {
    if (delta.kind == Kind::call) ++call_count_;
    const bool is_of_call = delta.kind == Kind::call || delta.kind == Kind::arguments;
    if (is_of_call && call_count_ > 1 && !syntax_->allows_parallel_calls) continue;
    if (delta.kind == Kind::call) {
      hash_ = chat::extend_hash(hash_, delta.name);
      delta.id = chat::call_id(hash_, syntax_->has_short_ids);
      delta.index = call_count_ - 1;
      message_.tool_calls.push_back({delta.id, delta.name});
      deltas_.push_back(std::move(delta));
      continue;
    }
    const chat::ThoughtPlace place =
        delta.kind == Kind::reasoning ? syntax_->thought_place : chat::ThoughtPlace::apart;
    if (place != chat::ThoughtPlace::in_content) emit(delta.kind, delta.text);
    if (place != chat::ThoughtPlace::apart) emit(Kind::content, delta.text);
    if (delta.is_broken) deltas_.back().is_broken = true;
  }
  reader.deltas.clear();
}

void ReplyReader::emit(ChatDelta::Kind kind, std::string_view text) {
  using Kind = ChatDelta::Kind;
  // A thought that goes to two places would otherwise alternate between them at every byte.
  const bool is_doubled = syntax_->thought_place == chat::ThoughtPlace::both &&
                          kind == Kind::reasoning && deltas_.size() >= 2 &&
                          deltas_.back().kind == Kind::content && deltas_.end()[-2].kind == kind;
  if (!is_doubled && (deltas_.empty() || deltas_.back().kind != kind)) {
    deltas_.push_back({kind, "", kind == Kind::arguments ? call_count_ - 1 : 0});
  }
  deltas_.end()[is_doubled ? -2 : -1].text += text;
  if (kind == Kind::arguments) {
    message_.tool_calls.back().arguments += text;
  } else {
    (kind == Kind::reasoning ? message_.reasoning : message_.content) += text;
  }
}

}  // namespace suri
