#include "trainer/chat/turn_layout.h"

#include <algorithm>

#include "core/error.h"

namespace trainer {
namespace {

size_t required(std::optional<size_t> copy) {
  if (!copy) throw InputError("it leaves out what the user or the assistant says");
  return *copy;
}

}  // namespace

const std::array<KnownForm, 2> kKnownForms = {{
    {"chatml", "<|im_start|>assistant\n", "<|im_end|>",
     R"({% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %})"
     R"({% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})"},
    {"llama3", "<|start_header_id|>assistant<|end_header_id|>\n\n", "<|eot_id|>",
     R"(<|begin_of_text|>{% for m in messages %})"
     R"({{ '<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' + )"
     R"(m.content | trim + '<|eot_id|>' }}{% endfor %})"
     R"({% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %})"},
}};

TurnLayout::TurnLayout(const Renderer& probe, size_t first, const Tokenizer& tokenizer,
                       std::string_view source)
    : markers(tokenizer, std::string(source) + probe.render(first + 4, false).text.bytes) {
  const Rendering whole = probe.render(first + 4, false);
  const Rendering unprompted = probe.render(first + 1, false);
  const Rendering prompted = probe.render(first + 1, true);
  const auto question = static_cast<int64_t>(first);
  required(prompted.first_copy_of(question));
  const std::string_view later_gap = whole.gap(required(whole.first_copy_of(question + 3)));
  const std::string_view last_gap = whole.gap(required(whole.last_copy_of(question + 3)) + 1);
  // A template may write only the last exchange.
  const int64_t answer = whole.first_copy_of(question + 1) ? question + 1 : question + 3;
  before_answer = whole.gap(required(whole.first_copy_of(answer)));
  after_answer = whole.gap(required(whole.last_copy_of(answer)) + 1);
  has_generation_blocks =
      std::ranges::any_of(whole.text.runs, [](const jinja::Run& run) { return run.origin.generated; });

  for (const KnownForm& known : kKnownForms) {
    if (before_answer.find(known.header) != kNowhere && after_answer.find(known.end_marker) != kNowhere)
      form = &known;
  }
  // Some templates open a further turn after the last, whatever `add_generation_prompt` says. The marker that
  // does so also opens the conversation, perhaps after a start token.
  const std::string_view after_question = unprompted.gap(unprompted.copies.size());
  const bool has_epilogue = !after_answer.starts_with(last_gap);
  const bool always_prompts = has_epilogue && before_answer.starts_with(after_question);
  const std::vector<std::string_view> opening = markers.all_in(whole.gap(0));
  for (size_t i = 0; has_epilogue && opening_marker.empty() && i < std::min<size_t>(opening.size(), 2); ++i) {
    const size_t at = trim_start(last_gap).find(opening[i]);
    if (at != kNowhere && (at > 0 || always_prompts)) opening_marker = opening[i];
  }
  learn_start(later_gap, after_question, prompted.gap(prompted.copies.size()), always_prompts);
  learn_end(last_gap);
}

// `unprompted` and `prompted` follow a last question, without and with `add_generation_prompt`.
void TurnLayout::learn_start(std::string_view later_gap, std::string_view unprompted,
                             std::string_view prompted, bool always_prompts) {
  const std::string_view gap = before_answer;
  const std::string_view before_both = gap.substr(0, markers.shared_start(gap, later_gap));
  const bool never_prompts = prompted == unprompted && !always_prompts;
  prompt_size = markers.shared_start(before_both, prompted);
  // A prompt may have more, such as an instruction, before the end of the header.
  if (prompted.ends_with(before_both.substr(prompt_size))) prompt_size = before_both.size();
  // A space before an answer is part of its first token.
  if (never_prompts) prompt_size = std::max(prompt_size, before_both.find_last_not_of(' ') + 1);
  if (form != nullptr) prompt_size = gap.find(form->header) + form->header.size();

  const std::string_view given = gap.substr(0, prompt_size);
  const std::string_view added = given.substr(markers.shared_start(given, unprompted));
  if (never_prompts) missing_prompt = added;
  // Where an answer has no header, as after Mistral's [/INST], the end of the question serves as one.
  header = trim_start(trim_start(added).empty() ? given : added);
  if (form != nullptr) header = form->header;
}

void TurnLayout::learn_end(std::string_view last_gap) {
  const std::string_view gap = after_answer;
  const std::string_view own = before_next_turn(gap.substr(0, markers.shared_start(gap, last_gap)));
  const std::vector<std::string_view> within = markers.all_in(own);
  if (form != nullptr) {
    end_marker = form->end_marker;
  } else if (!within.empty()) {
    const auto stop = std::ranges::find_if(within, [&](std::string_view one) { return markers.stops(one); });
    end_marker = stop != within.end() ? *stop : within.back();
  } else {
    end_marker = markers.at_start(trim_start(gap.substr(own.size())));
    ends_at_next_marker = !end_marker.empty() && markers.all_in(last_gap).empty();
  }
  closing = gap.substr(0, closing_size(gap, form != nullptr ? gap.size() : own.size()));

  // Some templates end the last turn with a stop token, and the others with another marker or with none.
  const std::string_view last_closing = last_gap.substr(0, closing_size(last_gap, last_gap.size()));
  const std::vector<std::string_view> last = markers.all_in(last_closing);
  stop_marker = !last.empty() && markers.stops(last.back()) ? last.back() : end_marker;
  stop_text = closing;
  if (stop_marker != end_marker && !end_marker.empty()) {
    stop_text = last_closing;
  } else if (trim_end(closing).empty() && !trim_end(gap).empty()) {
    stop_text = trim_end(gap);
  }
}

std::string_view TurnLayout::before_next_turn(std::string_view text) const {
  return opening_marker.empty() || opening_marker == end_marker ? text
                                                                : text.substr(0, text.find(opening_marker));
}

size_t TurnLayout::closing_size(std::string_view gap, size_t own) const {
  const size_t at = end_marker.empty() ? kNowhere : gap.substr(0, own).find(end_marker);
  if (at != kNowhere) return at + end_marker.size();
  const std::string_view kept = before_next_turn(gap.substr(0, own));
  for (const std::string_view marker : markers.all_in(kept)) {
    if (markers.stops(marker)) return end_within(gap, marker);
  }
  const std::string_view next = markers.at_start(trim_start(gap.substr(kept.size())));
  if (!next.empty() && (ends_at_next_marker || next == end_marker || markers.stops(next)))
    return end_within(gap, next);
  // White space ends a turn only where nothing else does.
  return end_marker.empty() && trim_end(closing).empty() && trim_end(kept).empty() ? kept.size()
                                                                                   : trim_end(kept).size();
}

}  // namespace trainer
