#include "trainer/chat/chat.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/hash.h"
#include "core/utf8.h"
#include "trainer/chat/conversation.h"
#include "trainer/chat/jinja.h"
#include "trainer/tokenizer/companion_settings.h"
#include "trainer/tokenizer/encoder.h"
#include "trainer/tokenizer/pipeline.h"

namespace trainer {
namespace {

// A turn is `open`, the role, `separator`, what is said, and `close`.
struct Form {
  std::string header(std::string_view role) const { return fmt::format("{}{}{}", open, role, separator); }

  std::string_view name;
  std::string_view open;
  std::string_view separator;
  std::string_view close;
  std::string_view plain_template;
};

constexpr std::array<Form, 2> kForms = {{
    {"chatml", "<|im_start|>", "\n", "<|im_end|>",
     R"({% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %})"
     R"({% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})"},
    {"llama3", "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>",
     R"(<|begin_of_text|>{% for m in messages %}{{ '<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' + )"
     R"(m.content | trim + '<|eot_id|>' }}{% endfor %})"
     R"({% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %})"},
}};

// Stands for the "<" of a marker that a message quotes, so that it is not taken for one of the template's.
// UTF-8 never has this byte, and it counts as one character.
constexpr char kQuoted = '\xff';

struct Span {
  size_t start;
  size_t end;
};

size_t common_start(const Ids& part, std::span<const int32_t> whole) {
  return std::ranges::mismatch(part, whole).in1 - part.begin();
}

}  // namespace

struct ChatFormat::Template {
  jinja::Value quote(std::string text) const {
    if (find_invalid_utf8(text) != std::string_view::npos) throw InputError("a message is not UTF-8");
    for (const std::string_view marker : {form->open, form->close}) {
      for (size_t at = text.find(marker); at != std::string::npos; at = text.find(marker, at))
        text[at] = kQuoted;
    }
    return {std::move(text)};
  }

  // Renders the conversation, and finds the assistant's answers, each with its closing marker.
  std::string render(std::span<const Message> messages, bool prompts, std::vector<Span>& answers) const {
    jinja::List list;
    list.reserve(messages.size());
    for (const Message& message : messages) {
      jinja::Fields fields = {{"role", quote(message.role)}, {"content", quote(message.content)}};
      if (message.reasoning) fields["reasoning_content"] = quote(*message.reasoning);
      list.push_back(jinja::Value::map(std::move(fields)));
    }
    jinja::Fields all = variables;
    all["messages"] = jinja::Value::list(std::move(list));
    all["add_generation_prompt"] = {prompts};
    std::string text = renderer(std::move(all));

    const std::string header = form->header("assistant");
    const int64_t expected = std::ranges::count(messages, "assistant", &Message::role);
    for (size_t at = text.find(header); at != std::string::npos && std::ssize(answers) <= expected;
         at = text.find(header, at + 1)) {
      const size_t close = text.find(form->close, at);
      if (close == std::string::npos) break;
      answers.push_back({at + header.size(), close + form->close.size()});
    }
    if (std::ssize(answers) != expected) {
      throw InputError("it does not write one turn for each of the assistant's messages");
    }
    std::ranges::replace(text, kQuoted, '<');
    return text;
  }

  std::string render_or_refuse(std::span<const Message> messages, bool prompts,
                               std::vector<Span>& answers) const {
    try {
      return render(messages, prompts, answers);
    } catch (const InputError& error) {
      throw InputError(fmt::format("the chat template cannot write this conversation: {}", error.what()));
    }
  }

  // Tries a conversation, to see that the turns are where the form says.
  void check() const {
    const std::array<Message, 3> messages = {{{"user", "One?"}, {"assistant", "Two."}, {"user", "Three?"}}};
    std::vector<Span> answers;
    const std::string text = render(messages, true, answers);
    size_t at = 0;
    for (const Message& message : messages) {
      at = text.find(form->header(message.role) + message.content + std::string(form->close), at);
    }
    if (text.find(form->header("assistant"), at) == std::string::npos) {
      throw InputError(fmt::format("its turns are not in {} form", form->name));
    }
  }

  const Form* form = nullptr;
  std::string source;
  bool is_own = false;
  jinja::Renderer renderer;
  jinja::Fields variables = {{"tools", {jinja::None{}}}, {"documents", {jinja::None{}}}};
};

ChatFormat::ChatFormat(Tokenizer tokenizer, const Companions& files, const std::filesystem::path& folder,
                       const std::optional<std::string>& form)
    : tokenizer_(std::move(tokenizer)) {
  const CompanionSettings settings(files,
                                   std::filesystem::is_regular_file(folder) ? folder.parent_path() : folder);
  const auto chosen = std::make_shared<Template>();
  template_ = chosen;
  if (settings.start_token) chosen->variables["bos_token"] = {*settings.start_token};
  if (settings.end_token) chosen->variables["eos_token"] = {*settings.end_token};

  std::string cause = "its turns are in neither ChatML nor Llama 3 form";
  chosen->source = settings.chat_template.value_or("");
  for (const Form& candidate : kForms) {
    if ((form && *form != candidate.name) || chosen->source.find(candidate.open) == std::string::npos)
      continue;
    try {
      chosen->form = &candidate;
      chosen->renderer = jinja::compile(chosen->source);
      chosen->check();
      chosen->is_own = true;
      return;
    } catch (const InputError& error) {
      cause = error.what();
    }
  }
  if (!form) {
    const std::string problem = settings.chat_template ? fmt::format("{}: the chat template is unknown: {}",
                                                                     settings.chat_template_file, cause)
                                                       : "the tokenizer has no chat template";
    throw InputError(problem + "; to train with a plain one, set data.chat_format to chatml or llama3");
  }
  chosen->form = std::ranges::find(kForms, *form, &Form::name);
  if (chosen->form == kForms.end())
    throw InputError(fmt::format("the chat format must be chatml or llama3, not {}", *form));
  chosen->source = chosen->form->plain_template;
  chosen->renderer = jinja::compile(chosen->source);
}

std::string ChatFormat::form() const { return std::string(template_->form->name); }
const std::string& ChatFormat::source() const { return template_->source; }
bool ChatFormat::is_own() const { return template_->is_own; }
std::optional<int32_t> ChatFormat::end_of_turn() const {
  return tokenizer_.added_token(template_->form->close);
}

uint64_t ChatFormat::digest() const {
  uint64_t hash = hash_of(source());
  for (const auto& [name, value] : template_->variables) hash = hash_of(name + '=' + value.text(), hash);
  return hash;
}

Ids ChatFormat::prompt(std::span<const Message> messages) const {
  std::vector<Span> answers;
  return tokenizer_.encode(template_->render_or_refuse(messages, true, answers), false);
}

// A span's tokens are found by encoding the text up to each of its ends. Where a turn opens with a token of
// its own, nothing before it matters, so each part is short.
ScoredIds ChatFormat::encode(const Conversation& conversation, Encoder& encoder) const {
  if (!conversation.tools.empty()) throw InputError("\"tools\" is not supported");
  std::vector<Message> messages;
  for (const Json& entry : conversation.messages) {
    const bool in_loss = conversation.in_loss.at(messages.size());
    if (entry.contains("tool_calls") || in_loss != (entry.at("role") == "assistant"))
      throw InputError("tool calls and turns of weight 0 are not supported");
    Message& message = messages.emplace_back(entry.at("role"), entry.at("content"));
    if (entry.contains("reasoning_content")) message.reasoning = entry.at("reasoning_content");
  }
  return encode(messages, encoder);
}

ScoredIds ChatFormat::encode(std::span<const Message> messages, Encoder& encoder) const {
  std::vector<Span> answers;
  const std::string text = template_->render_or_refuse(messages, false, answers);
  const Pipeline& pipeline = tokenizer_.pipeline();
  const auto open = pipeline.added.find(template_->form->open);
  const bool turns_stand_alone =
      pipeline.is_bytes || (open != pipeline.added.end() && !open->second.normalized &&
                            !open->second.strips_left && !open->second.single_word);
  ScoredIds result;
  encoder.append(text, result.ids);
  result.scored.resize(result.ids.size());

  const size_t header_size = template_->form->header("assistant").size();
  size_t done = 0;  // The first `done` bytes of the text give the first `done_ids` ids.
  size_t done_ids = 0;
  Ids part;
  const auto encode_to = [&](size_t end) {
    part.clear();
    encoder.append(std::string_view(text).substr(done, end - done), part);
    return done_ids +
           common_start(part, std::span(result.ids).subspan(std::min(done_ids, result.ids.size())));
  };
  for (const Span& answer : answers) {
    if (turns_stand_alone) {
      done_ids = encode_to(answer.start - header_size);
      done = answer.start - header_size;
    }
    // A token that lies across an end of the span belongs to it.
    const size_t first = encode_to(answer.start);
    size_t end = encode_to(answer.end);
    if (end < done_ids + part.size()) ++end;
    for (size_t i = first; i < std::min(end, result.ids.size()); ++i) result.scored[i] = 1;
  }
  return result;
}

}  // namespace trainer
