// The engine says where each message is copied to, so only the edges of an answer are left to find, in the
// gaps on either side of it. Most gaps hold the header or the closing that the TurnLayout knows. For any
// other, the conversation is rendered up to that turn, once for all the turns with such a gap.
#include "trainer/chat/answers.h"

#include <algorithm>
#include <map>
#include <optional>

#include "trainer/chat/conversation.h"

namespace trainer {
namespace {

constexpr size_t kMaxPartialRenderings = 256;

// An answer has several turns if the template writes something else, such as a tool's result, inside it.
struct Turn {
  size_t message = 0;
  size_t start = 0;
  size_t said_end = 0;  // The closing goes from here to `end`.
  size_t end = 0;
  bool is_empty = false;
};

class AnswerFinder {
 public:
  AnswerFinder(const Conversation& conversation, const Renderer& renderer, const Rendering& whole,
               const TurnLayout& layout)
      : conversation_(conversation),
        renderer_(renderer),
        whole_(whole),
        copies_(whole.copies),
        layout_(layout),
        copies_of_(conversation.messages.size()) {
    for (size_t i = 0; i < copies_.size(); ++i) {
      if (copies_[i].message >= 0) copies_of_[copies_[i].message].push_back(i);
    }
  }

  std::vector<Turn> find() {
    size_t floor = 0;  // The next answer is expected past this byte.
    for (size_t message = 0; message < copies_of_.size(); ++message) {
      if (role(message) == "assistant") {
        copies_of_[message].empty() ? add_empty_answer(message, floor) : add_answer(message, floor);
        floor = done_;
      } else if (const std::optional<size_t> copy = copy_from(message, floor); copy && !may_move(message)) {
        floor = copies_[last_of_group(*copy)].end;
      }
    }
    return std::move(turns_);
  }

 private:
  const std::string& role(size_t message) const {
    return conversation_.messages[message].at("role").get_ref<const std::string&>();
  }

  // Templates move the system prompt and the tools to the first or the last question.
  bool may_move(int64_t message) const {
    return message < 0 || role(message) == "system" || role(message) == "developer";
  }

  // Returns the message's first copy that starts at `offset` or later.
  std::optional<size_t> copy_from(size_t message, size_t offset) const {
    const std::vector<size_t>& own = copies_of_[message];
    const auto found = std::ranges::lower_bound(own, offset, {}, [&](size_t i) { return copies_[i].start; });
    return found == own.end() ? std::nullopt : std::optional(*found);
  }

  // A group is a series of copies from one message, with only the template's text between them.
  size_t last_of_group(size_t copy) const {
    while (copy + 1 < copies_.size() && copies_[copy + 1].message == copies_[copy].message) ++copy;
    return copy;
  }

  bool is_said(size_t copy) const { return copies_[copy].part != Copy::Part::kOtherField; }

  void add_answer(size_t message, size_t floor) {
    const size_t first =
        copy_from(message, floor).value_or(copy_from(message, done_).value_or(copies_of_[message][0]));
    add_turn(message, start_before(message, first), first);
    // Another field that comes again, such as a function's name above its result, is not part of the answer.
    for (size_t copy = last_of_group(first) + 1; copy <= copies_of_[message].back(); ++copy) {
      const int64_t owner = copies_[copy].message;
      if (owner != static_cast<int64_t>(message)) {
        if (owner >= 0 && role(owner) != "tool") break;
      } else if (is_said(copy)) {
        add_turn(message, copies_[copy].start, copy);
        copy = last_of_group(copy);
      }
    }
  }

  size_t start_before(size_t message, size_t copy) {
    const std::string_view gap = whole_.gap(copy);
    size_t given = layout_.header.empty() ? kNowhere : gap.rfind(layout_.header);
    if (gap == layout_.before_answer) {
      given = layout_.prompt_size;
    } else if (given != kNowhere) {
      given += layout_.header.size();
    } else {
      const std::optional<std::string>& prompt = partial_ending(message, true, gap);
      given = prompt ? layout_.markers.shared_start(gap, *prompt) : gap.size();
    }
    return std::min(std::max(whole_.gap_start(copy) + given, done_), copies_[copy].start);
  }

  void add_turn(size_t message, size_t start, size_t first) {
    size_t last = last_of_group(first);
    const std::string_view gap = whole_.gap(last + 1);
    size_t own = gap.size();
    if (gap == layout_.after_answer || (!layout_.end_marker.empty() && gap.starts_with(layout_.closing))) {
      own = layout_.closing.size();
    } else if (message + 1 < copies_of_.size()) {
      const bool has_end_marker = !layout_.end_marker.empty() && gap.find(layout_.end_marker) != kNowhere;
      const std::string key = std::string(last > first ? whole_.gap(last) : "") + '\xff' + std::string(gap);
      if (const std::optional<std::string>& ending = partial_ending(message, false, key)) {
        // Some templates write the last message in another way, and then only the end marker can be relied
        // on.
        const bool is_alike = layout_.markers.shared_start(gap, *ending) > 0;
        if (is_alike || !has_end_marker) std::tie(last, own) = best_match(first, last, *ending);
      } else if (!has_end_marker) {
        own = 0;
      }
    }
    done_ = copies_[last].end + layout_.closing_size(whole_.gap(last + 1), own);
    turns_.push_back({message, start, copies_[last].end, done_});
  }

  // Returns the copy whose following gap is most like `ending`, and the size of what the two share. That is
  // the group's last, unless the next turn begins by repeating a tool call's name or id.
  std::pair<size_t, size_t> best_match(size_t first, size_t last, std::string_view ending) const {
    std::pair best(last, layout_.markers.shared_start(whole_.gap(last + 1), ending));
    for (size_t copy = last; copy > first && !is_said(copy); --copy) {
      const size_t shared = layout_.markers.shared_start(whole_.gap(copy), ending);
      if (shared > best.second) best = {copy - 1, shared};
    }
    return best;
  }

  // Nothing of the answer is in the text, so its turn is known only by its header and its end marker.
  void add_empty_answer(size_t message, size_t floor) {
    const std::string& header = layout_.header;
    size_t copy = std::ranges::lower_bound(copies_, floor, {}, &Copy::start) - copies_.begin();
    for (;; ++copy) {
      const size_t offset = std::max(floor, whole_.gap_start(copy));
      const std::string_view gap = whole_.gap(copy).substr(offset - whole_.gap_start(copy));
      if (const size_t at = gap.find(header); at != kNowhere) {
        const std::string_view rest = gap.substr(at + header.size());
        const size_t end = layout_.end_marker.empty() ? kNowhere : rest.find(layout_.end_marker);
        const bool ends_text = copy == copies_.size() && message + 1 == copies_of_.size();
        if (end == kNowhere && !ends_text) return;
        const size_t start = offset + at + header.size();
        done_ = start + layout_.closing_size(rest, rest.size());
        turns_.push_back({message, start, start + (end == kNowhere ? 0 : end), done_, true});
        return;
      }
      if (copy == copies_.size() || !may_move(copies_[copy].message)) return;
    }
  }

  // With `prompts`, returns the gap that ends the prompt for `message`; without, the gap after `message` if
  // it were the last. Returns nothing if the template rejects that part of the conversation.
  const std::optional<std::string>& partial_ending(size_t message, bool prompts, std::string_view gaps) {
    std::string key = prompts && message > 0 ? role(message - 1) : "";
    key += prompts ? '<' : '>';
    std::ranges::copy_if(gaps, std::back_inserter(key), [](char byte) { return byte < '0' || byte > '9'; });
    const auto [entry, is_new] = endings_.try_emplace(std::move(key));
    if (!is_new) return entry->second;
    if (endings_.size() > kMaxPartialRenderings)
      throw InputError("it opens and closes the answers in over 256 ways, which is the limit");
    try {
      const Rendering part = renderer_.render(prompts ? message : message + 1, prompts);
      if (prompts) {
        entry->second = std::string(part.gap(part.copies.size())) + layout_.missing_prompt;
      } else if (const std::optional<size_t> last = part.last_copy_of(static_cast<int64_t>(message))) {
        entry->second = part.gap(*last + 1);
      }
    } catch (const jinja::LimitError&) {
      throw;
    } catch (const InputError&) {
      entry->second.reset();
    }
    return entry->second;
  }

  const Conversation& conversation_;
  const Renderer& renderer_;
  const Rendering& whole_;
  const std::vector<Copy>& copies_;
  const TurnLayout& layout_;
  std::vector<std::vector<size_t>> copies_of_;  // For each message, these are its indices in `copies_`.
  std::map<std::string, std::optional<std::string>> endings_;
  std::vector<Turn> turns_;
  size_t done_ = 0;  // This is the end of the latest turn.
};

std::vector<ByteSpan> generation_blocks(const jinja::Text& text) {
  std::vector<ByteSpan> blocks;
  for (const jinja::Run& run : text.runs) {
    if (!run.origin.generated) continue;
    if (blocks.empty() || blocks.back().end != run.start) blocks.push_back({run.start, run.start});
    blocks.back().end = run.end;
  }
  return blocks;
}

// Adds the parts of a turn that its `generation` blocks mark, and its closing. A block may go on past the end
// marker, but not into a message or the header of the next answer, which starts at `next_start`.
void add_generated(const Turn& turn, size_t next_start, const std::vector<ByteSpan>& blocks,
                   const Rendering& whole, const TurnLayout& layout, std::vector<ByteSpan>& spans) {
  const auto next_copy = std::ranges::lower_bound(whole.copies, turn.end, {}, &Copy::start);
  const size_t gap_end = next_copy == whole.copies.end() ? kNowhere : next_copy->start;
  const size_t limit = std::min(gap_end, next_start);
  bool is_marked = false;
  for (auto block = std::ranges::upper_bound(blocks, turn.start, {}, &ByteSpan::end);
       block != blocks.end() && block->start < std::max(limit, turn.end); ++block) {
    // In the known forms a turn ends at its marker with or without blocks, so that both give one mask.
    const bool may_go_on = layout.form == nullptr && block->end < next_start && block->end <= gap_end;
    spans.push_back(
        {std::max(block->start, turn.start), may_go_on ? block->end : std::min(block->end, turn.end)});
    is_marked = true;
  }
  if (is_marked || turn.is_empty) spans.push_back({turn.said_end, turn.end});
}

}  // namespace

std::vector<ByteSpan> find_answers(const Conversation& conversation, const Renderer& renderer,
                                   const Rendering& whole, const TurnLayout& layout) {
  std::vector<Turn> turns = AnswerFinder(conversation, renderer, whole, layout).find();
  std::ranges::stable_sort(turns, {}, &Turn::start);
  const std::vector<ByteSpan> blocks = generation_blocks(whole.text);
  std::vector<ByteSpan> spans;
  for (size_t i = 0; i < turns.size(); ++i) {
    if (!conversation.in_loss.at(turns[i].message)) continue;
    if (layout.has_generation_blocks) {
      add_generated(turns[i], i + 1 < turns.size() ? turns[i + 1].start : kNowhere, blocks, whole, layout,
                    spans);
    } else {
      spans.push_back({turns[i].start, turns[i].end});
    }
  }
  return spans;
}

}  // namespace trainer
