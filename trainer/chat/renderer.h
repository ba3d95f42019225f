// Hands conversations to a template, and says which bytes of its text are copied from which message.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/chat/jinja/template.h"

namespace trainer {

struct Conversation;

// A stretch of the text that is copied from the conversation. What lies between two is the template's own
// text, called a gap, and only gaps are searched for turn markers.
struct Copy {
  enum class Part : uint8_t { kContent, kReasoning, kOtherField, kTools, kVariable };

  size_t start = 0;
  size_t end = 0;
  Part part = Part::kContent;
  int64_t message = -1;  // The tools and the variables belong to no message.
};

struct Rendering {
  explicit Rendering(jinja::Text rendered);

  // Returns the gap before the copy at `index`. The gap at `copies.size()` ends the text.
  std::string_view gap(size_t index) const;
  size_t gap_start(size_t index) const { return index == 0 ? 0 : copies[index - 1].end; }
  std::optional<size_t> first_copy_of(int64_t message) const;
  std::optional<size_t> last_copy_of(int64_t message) const;

  jinja::Text text;
  std::vector<Copy> copies;
};

// Templates disagree about the form of a message, and fail on a form that they do not expect.
struct MessageForm {
  bool has_content_always = false;     // A content that is null or missing becomes "".
  bool has_arguments_as_text = false;  // A tool call's arguments become JSON text.
  bool has_content_as_parts = false;   // A content becomes a list of one part.
};

// One conversation, ready to be rendered whole or in part. The template must outlive it.
class Renderer {
 public:
  Renderer(const jinja::Template& compiled, const std::map<std::string, std::string>& tokens,
           const Conversation& conversation, MessageForm form);

  // Renders the first `count` messages, and with `prompts` the start of the assistant's next turn.
  Rendering render(size_t count, bool prompts) const;

 private:
  const jinja::Template& compiled_;
  jinja::Budget budget_;
  jinja::Variables variables_;
  jinja::Values messages_;
};

}  // namespace trainer
