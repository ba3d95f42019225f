// Learns how a template opens and closes an assistant's turn, by rendering a short conversation.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "trainer/chat/markers.h"
#include "trainer/chat/renderer.h"

namespace trainer {

// A form that `data.chat_format` can name.
struct KnownForm {
  std::string_view name;
  std::string_view header;
  std::string_view end_marker;
  std::string_view plain_template;
};

extern const std::array<KnownForm, 2> kKnownForms;

struct TurnLayout {
  // `probe` holds a conversation whose messages from `first` on are a question, an answer, a question and an
  // answer. An InputError says why the template cannot be used.
  TurnLayout(const Renderer& probe, size_t first, const Tokenizer& tokenizer, std::string_view source);

  // Returns how much of `gap` belongs to the answer that it follows. Its first `own` bytes are those that the
  // template writes even if the answer is the last message.
  size_t closing_size(std::string_view gap, size_t own) const;

  Markers markers;
  const KnownForm* form = nullptr;

  std::string before_answer;  // This is the gap between a question and a plain answer.
  size_t prompt_size = 0;     // So much of that gap is given to the model, which writes the rest.
  std::string header;         // An answer starts after this text, such as "<|im_start|>assistant\n".
  // This is the header of a template that ignores `add_generation_prompt`, and is otherwise empty.
  std::string missing_prompt;

  std::string after_answer;  // This is the gap between a plain answer and a question.
  std::string closing;       // This is the start of that gap which closes the turn.
  std::string end_marker;    // It is empty if only plain text ends a turn.
  // This is set where nothing closes a turn, so that the model ends one by opening the next.
  bool ends_at_next_marker = false;
  std::string opening_marker;  // It is set only if the template opens a turn after the last.

  // Generation ends at the marker, which is the last turn's, or at the text.
  std::string stop_marker;
  std::string stop_text;

  bool has_generation_blocks = false;

 private:
  void learn_start(std::string_view later_gap, std::string_view unprompted, std::string_view prompted,
                   bool always_prompts);
  void learn_end(std::string_view last_gap);
  std::string_view before_next_turn(std::string_view text) const;
};

}  // namespace trainer
