#include "trainer/chat/renderer.h"

#include "trainer/chat/conversation.h"
#include "trainer/chat/jinja/from_json.h"
#include "trainer/chat/jinja/printing.h"

namespace trainer {
namespace {

using jinja::Value;
using Part = Copy::Part;

// These number the inputs for the Jinja engine. Each message has three numbers, one for each of its parts.
constexpr int32_t kToolsSource = 1;
constexpr int32_t kVariablesSource = 2;
constexpr int32_t kFirstMessageSource = 3;
constexpr int32_t kParts = 3;

// A role is part of a turn's header, as the name of an assistant is, so both count as the template's text.
int32_t source_of(const Json& message, size_t index, const std::string& field) {
  if (field == "role" || (field == "name" && message.at("role") == "assistant")) return 0;
  Part part = field == "content" ? Part::kContent : Part::kOtherField;
  if (field == "reasoning_content" || field == "reasoning" || field == "thinking") part = Part::kReasoning;
  return kFirstMessageSource + kParts * static_cast<int32_t>(index) + static_cast<int32_t>(part);
}

std::string python_json(const Json& json) {
  jinja::Budget budget;
  jinja::TextBuilder out(budget);
  jinja::write_json(jinja::from_json(json, 0, budget), {}, out);
  return out.take().bytes;
}

Json in_form(Json message, MessageForm form) {
  if (form.has_content_always && message["content"].is_null()) message["content"] = "";
  if (form.has_content_as_parts && message["content"].is_string())
    message["content"] = Json::array({{{"type", "text"}, {"text", message["content"]}}});
  if (!form.has_arguments_as_text || !message.contains("tool_calls")) return message;
  for (Json& call : message["tool_calls"]) {
    Json& function = call.contains("function") ? call["function"] : call;
    if (function.contains("arguments") && !function["arguments"].is_string())
      function["arguments"] = python_json(function["arguments"]);
  }
  return message;
}

Value message_value(const Json& message, size_t index, jinja::Budget& budget) {
  jinja::Entries entries;
  for (const auto& [field, value] : message.get_ref<const Json::object_t&>()) {
    budget.allow_for(field.size());
    entries.emplace_back(jinja::make_text(field, budget),
                         jinja::from_json(value, source_of(message, index, field), budget));
  }
  return jinja::make_dict(std::move(entries), budget);
}

}  // namespace

Rendering::Rendering(jinja::Text rendered) : text(std::move(rendered)) {
  for (const jinja::Run& run : text.runs) {
    const int32_t number = run.origin.source - kFirstMessageSource;
    if (number >= 0) {
      copies.push_back({run.start, run.end, static_cast<Part>(number % kParts), number / kParts});
    } else if (run.origin.source != 0) {
      copies.push_back(
          {run.start, run.end, run.origin.source == kToolsSource ? Part::kTools : Part::kVariable});
    }
  }
}

std::string_view Rendering::gap(size_t index) const {
  const size_t end = index < copies.size() ? copies[index].start : text.bytes.size();
  return std::string_view(text.bytes).substr(gap_start(index), end - gap_start(index));
}

std::optional<size_t> Rendering::first_copy_of(int64_t message) const {
  const auto found = std::ranges::find(copies, message, &Copy::message);
  return found == copies.end() ? std::nullopt : std::optional<size_t>(found - copies.begin());
}

std::optional<size_t> Rendering::last_copy_of(int64_t message) const {
  for (size_t index = copies.size(); index-- > 0;) {
    if (copies[index].message == message) return index;
  }
  return std::nullopt;
}

Renderer::Renderer(const jinja::Template& compiled, const std::map<std::string, std::string>& tokens,
                   const Conversation& conversation, MessageForm form)
    : compiled_(compiled) {
  for (const auto& [name, token] : tokens) variables_.emplace_back(name, jinja::make_text(token, budget_));
  variables_.emplace_back("documents", Value{jinja::None{}});
  for (const auto& variable : conversation.variables.items())
    variables_.emplace_back(variable.key(), jinja::from_json(variable.value(), kVariablesSource, budget_));
  variables_.emplace_back("tools", jinja::from_json(conversation.tools, kToolsSource, budget_));
  const bool is_changed = form.has_content_always || form.has_arguments_as_text || form.has_content_as_parts;
  messages_.reserve(conversation.messages.size());
  for (const Json& message : conversation.messages) {
    const size_t index = messages_.size();
    messages_.push_back(is_changed ? message_value(in_form(message, form), index, budget_)
                                   : message_value(message, index, budget_));
  }
}

Rendering Renderer::render(size_t count, bool prompts) const {
  jinja::Budget budget = budget_;
  jinja::Variables variables = variables_;
  variables.emplace_back(
      "messages",
      jinja::make_sequence({messages_.begin(), messages_.begin() + static_cast<ptrdiff_t>(count)}, budget));
  variables.emplace_back("add_generation_prompt", Value{prompts});
  return Rendering(compiled_.render(variables, budget));
}

}  // namespace trainer
