#include "trainer/chat/chat.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "core/error.h"
#include "core/hash.h"
#include "trainer/chat/answers.h"
#include "trainer/chat/conversation.h"
#include "trainer/chat/template_files.h"
#include "trainer/tokenizer/encoder.h"

namespace trainer {
namespace {

using Tokens = std::map<std::string, std::string>;

// Returns the result of the first of `count` attempts that the template does not reject. If it rejects all,
// the first error is the one that describes the input as it was given.
template <typename Attempt>
auto first_accepted(int count, const Attempt& attempt) {
  std::string first_error;
  for (int i = 0; i < count; ++i) {
    try {
      return attempt(i);
    } catch (const jinja::LimitError&) {
      throw;
    } catch (const InputError& error) {
      if (i == 0) first_error = error.what();
    }
  }
  throw InputError(first_error);
}

Conversation probe_conversation(bool has_system, bool has_tools) {
  Conversation probe{.messages = Json::parse(R"([
      {"role": "system", "content": "Zero."},
      {"role": "user", "content": "One?"}, {"role": "assistant", "content": "Two."},
      {"role": "user", "content": "Three?"}, {"role": "assistant", "content": "Four."}])")};
  if (!has_system) probe.messages.erase(0);
  if (has_tools) {
    probe.tools = Json::parse(R"([{"type": "function", "function": {
        "name": "add", "description": "Adds.", "parameters": {"type": "object",
        "properties": {"terms": {"type": "string", "description": "What to add."}},
        "required": ["terms"]}}}])");
  }
  return probe;
}

// A template that has been compiled and tried.
struct ChatTemplate {
  ChatTemplate(TemplateFile own, const Tokens& tokens, const Tokenizer& tokenizer)
      : file(std::move(own)), compiled(file.source), layout(learn_layout(tokens, tokenizer)) {}

  // Some templates insist on a system prompt, on tools, or on contents that are lists of parts.
  TurnLayout learn_layout(const Tokens& tokens, const Tokenizer& tokenizer) {
    bool takes_strings = false;
    return first_accepted(8, [&](int attempt) {
      const bool has_system = (attempt & 1) != 0;
      needs_parts = (attempt & 4) != 0 && !takes_strings;
      const Renderer probe(compiled, tokens, probe_conversation(has_system, (attempt & 2) != 0),
                           {.has_content_as_parts = needs_parts});
      // Where transformers renders strings at all, its text is the one to give.
      probe.render(has_system ? 5 : 4, false);
      takes_strings = takes_strings || !needs_parts;
      return TurnLayout(probe, has_system ? 1 : 0, tokenizer, file.source);
    });
  }

  // Returns `use(renderer, rendering)` for the first form of the messages that the template accepts.
  template <typename Use>
  auto render(const Conversation& conversation, const Tokens& tokens, bool prompts, const Use& use) const {
    const bool has_calls = std::ranges::any_of(conversation.messages,
                                               [](const Json& one) { return one.contains("tool_calls"); });
    try {
      const auto [renderer, rendering] = first_accepted(has_calls ? 4 : 1, [&](int attempt) {
        Renderer tried(compiled, tokens, conversation, {(attempt & 1) != 0, (attempt & 2) != 0, needs_parts});
        Rendering text = tried.render(conversation.messages.size(), prompts);
        return std::pair(std::move(tried), std::move(text));
      });
      return use(renderer, rendering);
    } catch (const InputError& error) {
      throw InputError(fmt::format("the chat template cannot write this conversation: {}", error.what()));
    }
  }

  TemplateFile file;
  jinja::Template compiled;
  bool needs_parts = false;
  TurnLayout layout;
};

bool has_text(const Json& message, const char* field) {
  const auto found = message.find(field);
  return found != message.end() && found->is_string() &&
         !trim_end(found->get_ref<const std::string&>()).empty();
}

// Returns the kinds of things that are in the conversation and not in its text. Many templates mean to drop
// the reasoning of earlier turns, so only the last message's counts.
std::set<std::string> omissions(const Conversation& conversation, const Rendering& rendering) {
  const Json& messages = conversation.messages;
  std::vector<std::array<bool, 3>> is_copied(messages.size());
  bool has_tools = false;
  for (const Copy& copy : rendering.copies) {
    if (copy.message >= 0) is_copied[copy.message].at(static_cast<size_t>(copy.part)) = true;
    has_tools = has_tools || copy.part == Copy::Part::kTools;
  }
  std::set<std::string> kinds;
  if (!conversation.tools.empty() && !has_tools) kinds.insert("the list of tools");
  for (size_t i = 0; i < messages.size(); ++i) {
    const auto [content, reasoning, others] = is_copied[i];
    if (!content && has_text(messages[i], "content"))
      kinds.insert("the content of a message of role " + messages[i].at("role").get<std::string>());
    if (!reasoning && i + 1 == messages.size() && has_text(messages[i], "reasoning_content"))
      kinds.insert("reasoning");
    if (!others && messages[i].contains("tool_calls")) kinds.insert("tool calls");
  }
  return kinds;
}

}  // namespace

struct ChatFormat::Templates {
  const ChatTemplate& choose(const Conversation& conversation) const {
    if (conversation.tools.is_null()) return *usual;
    if (!why_no_tool_use.empty()) throw InputError(why_no_tool_use);
    return tool_use ? *tool_use : *usual;
  }

  void report(const std::set<std::string>& kinds, const ChatTemplate& chosen) const {
    for (const std::string& kind : kinds) {
      const std::scoped_lock lock(mutex);
      if (!reported.insert(kind).second) continue;
      warn(
          fmt::format("{} leaves out {}, so the model will not see all of the data; data.chat_template can "
                      "name another template",
                      chosen.file.path, kind));
    }
  }

  Tokens tokens;
  std::optional<ChatTemplate> usual;
  std::optional<ChatTemplate> tool_use;
  std::string why_no_tool_use;  // A fault in that template matters only to conversations with tools.
  bool is_own = false;
  std::function<void(const std::string&)> warn;
  mutable std::mutex mutex;
  mutable std::set<std::string> reported;
};

ChatFormat::ChatFormat(Tokenizer tokenizer, const Companions& files, const std::filesystem::path& folder,
                       const std::optional<std::string>& form, ChatReporting reporting)
    : tokenizer_(std::move(tokenizer)) {
  TemplateFiles found(files, std::filesystem::is_regular_file(folder) ? folder.parent_path() : folder);
  if (found.usual && reporting.template_path) found.usual->path = *reporting.template_path;
  const auto all = std::make_shared<Templates>();
  templates_ = all;
  all->tokens = found.tokens;
  all->warn = std::move(reporting.warn);
  const auto load = [&](const TemplateFile& file, std::optional<ChatTemplate>& result) -> std::string {
    try {
      result.emplace(file, all->tokens, tokenizer_);
      return "";
    } catch (const InputError& error) {
      return fmt::format("{}: the chat template cannot be used: {}", file.path, error.what());
    }
  };

  const std::string problem = found.usual ? load(*found.usual, all->usual)
                                          : fmt::format("the tokenizer has no chat template{}",
                                                        found.tool_use ? " but one for tools" : "");
  if (!all->usual && reporting.template_path) throw InputError(problem);
  if (!all->usual && !form) {
    throw InputError(problem +
                     "; name a Jinja file with data.chat_template, or take a plain template by setting "
                     "data.chat_format to chatml or llama3");
  }
  const auto* known = std::ranges::find(kKnownForms, form.value_or(""), &KnownForm::name);
  if (form && known == kKnownForms.end())
    throw InputError(fmt::format("the chat format must be chatml or llama3, not {}", *form));
  if (form &&
      (!all->usual || all->usual->layout.form != known || !all->usual->layout.missing_prompt.empty())) {
    all->usual.emplace(TemplateFile{"the plain " + *form + " template", std::string(known->plain_template)},
                       all->tokens, tokenizer_);
    return;
  }
  all->is_own = true;
  if (found.tool_use) all->why_no_tool_use = load(*found.tool_use, all->tool_use);
}

const std::string& ChatFormat::source() const { return templates_->usual->file.source; }

bool ChatFormat::is_own() const { return templates_->is_own; }

// Where a template of a known form needs nothing else, the digest is the one by which the first release's
// token caches are found.
uint64_t ChatFormat::digest() const {
  const Templates& all = *templates_;
  const std::string sources = source() + (all.tool_use ? all.tool_use->file.source : "");
  Tokens variables = {{"documents", "None"}, {"tools", "None"}};
  for (const auto& [name, token] : all.tokens) {
    if (name == "bos_token" || name == "eos_token" || sources.find(name) != std::string::npos)
      variables[name] = token;
  }
  uint64_t hash = hash_of(sources);
  for (const auto& [name, value] : variables) hash = hash_of(name + '=' + value, hash);
  if (all.usual->layout.form != nullptr && !all.usual->layout.has_generation_blocks) return hash;
  return hash_of(fmt::format("stops at {}", fmt::join(tokenizer_.stop_tokens(), " ")), hash);
}

std::optional<int32_t> ChatFormat::end_of_turn() const {
  return tokenizer_.added_token(templates_->usual->layout.stop_marker);
}

const std::string& ChatFormat::end_of_turn_text() const { return templates_->usual->layout.stop_text; }

Ids ChatFormat::prompt(const Conversation& conversation) const {
  const ChatTemplate& chosen = templates_->choose(conversation);
  return chosen.render(conversation, templates_->tokens, true, [&](const Renderer&, const Rendering& whole) {
    if (templates_->warn) templates_->report(omissions(conversation, whole), chosen);
    return tokenizer_.encode(whole.text.bytes + chosen.layout.missing_prompt, false);
  });
}

ScoredIds ChatFormat::encode(const Conversation& conversation, Encoder& encoder) const {
  const ChatTemplate& chosen = templates_->choose(conversation);
  return chosen.render(
      conversation, templates_->tokens, false, [&](const Renderer& renderer, const Rendering& whole) {
        if (templates_->warn) templates_->report(omissions(conversation, whole), chosen);
        ScoredIds result;
        encoder.append(whole.text.bytes, result.ids);
        result.scored = loss_mask(
            whole.text.bytes, result.ids, find_answers(conversation, renderer, whole, chosen.layout),
            chosen.layout.form != nullptr ? SpanEdges::kAtFirstDifference : SpanEdges::kExact, encoder);
        return result;
      });
}

}  // namespace trainer
