#include "trainer/data/records/messages.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/json/json.h"
#include "core/text.h"
#include "core/utf8.h"
#include "trainer/data/containers/record_json.h"

namespace trainer {
namespace {

using Members = std::vector<std::pair<std::string, Json>>;

struct Speaker {
  std::string_view name;
  std::string_view role;
};
constexpr auto kRoles = std::to_array<Speaker>({{"system", "system"},
                                                {"developer", "developer"},
                                                {"user", "user"},
                                                {"assistant", "assistant"},
                                                {"tool", "tool"},
                                                {"function", "tool"},
                                                {"ipython", "tool"}});
// ShareGPT's "from" has these names in addition to the roles.
constexpr auto kShareGptSpeakers = std::to_array<Speaker>({{"human", "user"},
                                                           {"gpt", "assistant"},
                                                           {"chatgpt", "assistant"},
                                                           {"bard", "assistant"},
                                                           {"bing", "assistant"},
                                                           {"model", "assistant"},
                                                           {"function_call", "assistant"},
                                                           {"observation", "tool"},
                                                           {"function_response", "tool"}});
// A 0 or false in any of these keeps a turn out of the loss.
constexpr auto kWeights =
    std::to_array<std::string_view>({"weight", "loss_weight", "train", "training", "loss"});

bool is_empty(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

[[noreturn]] void refuse_type(std::string_view name, const char* expected, const Json& value) {
  throw InputError(fmt::format("{} must be {}, but is {}{}", excerpt(name), expected,
                               value.is_null() ? "missing or " : "of type ", value.type_name()));
}

// Returns the value, or what it spells if it is JSON text. An empty string is null.
Json parsed(Json value, std::string_view name) {
  if (!value.is_string()) return value;
  Json result;
  try {
    if (!is_empty(value)) parse_record_json(value.get_ref<const std::string&>(), result);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{} must be a list, an object or their JSON text, but is {}", excerpt(name),
                                 error.what()));
  }
  return result;
}

// An object whose members are taken out one by one, in any letter case.
class Entry {
 public:
  Entry(Json value, std::string_view what) {
    Json object = parsed(std::move(value), what);
    if (!object.is_object()) refuse_type(what, "an object", object);
    for (auto& [name, member] : object.get_ref<Json::object_t&>())
      members_.emplace_back(name, std::move(member));
  }

  bool has(std::string_view name) { return find(name) != members_.end(); }

  // Returns a member that is not null and leaves it in place, or else returns no pointer.
  const Json* peek(std::string_view name) {
    const auto found = find(name);
    return found == members_.end() || found->second.is_null() ? nullptr : &found->second;
  }

  // Returns null for a member that is missing.
  Json take(std::string_view name) {
    const auto found = find(name);
    if (found == members_.end()) return nullptr;
    Json value = std::move(found->second);
    members_.erase(found);
    return value;
  }

  std::string take_text(std::string_view name) {
    Json value = take(name);
    if (!value.is_string()) refuse_type(name, "a string", value);
    return std::move(value.get_ref<std::string&>());
  }

  // Returns `first` and then the remaining members. A null among those is only a column that other rows need.
  Json object_after(Members first) {
    for (auto& member : members_) {
      if (!member.second.is_null() && !member.second.is_binary()) first.push_back(std::move(member));
    }
    Json object;
    make_object(first, object);
    return object;
  }

 private:
  Members::iterator find(std::string_view name) {
    return std::ranges::find_if(members_,
                                [&](const auto& member) { return equal_in_any_case(member.first, name); });
  }

  Members members_;
};

// The template writes tools and arguments as JSON, which has no type for some of Arrow's values.
void check_is_json(const Json& value, std::string_view name) {
  if (value.is_binary()) {
    throw InputError(
        fmt::format("{} holds a date, a decimal or bytes; store it in the file as JSON text", excerpt(name)));
  }
  if (!value.is_structured()) return;
  for (const Json& item : value) check_is_json(item, name);
}

// Returns the call as transformers wants it: {"type": "function", "function": {"name", "arguments"}}, where
// the arguments are an object. OpenAI writes them as JSON text, which a template would quote a second time.
Json read_tool_call(Json value) {
  Json call = Entry(std::move(value), "tool call").object_after({});
  if (!call.contains("function")) {
    Json wrapped = Json::object();
    if (call.contains("id")) wrapped["id"] = call["id"];
    call.erase("id");
    call.erase("type");
    wrapped["type"] = "function";
    wrapped["function"] = std::move(call);
    call = std::move(wrapped);
  }
  Json& function = call["function"];
  if (function.is_object()) check_is_json(function, "arguments");
  function = Entry(std::move(function), "function").object_after({});
  if (!function["name"].is_string()) refuse_type("name", "a string", function["name"]);
  Json& arguments = function["arguments"];
  arguments = parsed(std::move(arguments), "arguments");
  if (arguments.is_null()) arguments = Json::object();
  return call;
}

// Gives one message the fields that transformers uses, whichever way its record spells them.
class MessageReader {
 public:
  explicit MessageReader(Json value) : entry_(std::move(value), "message") {
    const Json from = entry_.take("from");
    const Json role = entry_.take("role");
    const bool is_sharegpt = role.is_null() && !from.is_null();
    const std::string speaker = read_role(is_sharegpt ? from : role, is_sharegpt);
    const char* said = is_sharegpt ? "value" : "content";
    has_content_ = entry_.has(said);
    Json content = entry_.take(said);
    read_reasoning();
    facts.had_function_call = speaker == "function_call" || entry_.peek("function_call") != nullptr;
    for (const char* name : {"tool_calls", "function_call"}) add_calls(entry_.take(name), name);
    if (speaker == "function_call") {
      add_calls(std::move(content), said);
      content_ = "";
    } else {
      read_content(std::move(content), said);
    }
    if (!calls_.empty() && role_ != "assistant") throw InputError("only the assistant can call a tool");
    facts.is_in_loss = read_weights();
  }

  Json take_message() {
    Members members;
    members.emplace_back("role", role_);
    if (has_content_) members.emplace_back("content", std::move(content_));
    if (!reasoning_.is_null()) members.emplace_back("reasoning_content", std::move(reasoning_));
    if (!calls_.empty()) members.emplace_back("tool_calls", std::move(calls_));
    return entry_.object_after(std::move(members));
  }

  MessageFacts facts;

 private:
  // Returns the speaker as the record names it.
  std::string read_role(const Json& value, bool is_sharegpt) {
    if (!value.is_string()) refuse_type(is_sharegpt ? "from" : "role", "a string", value);
    std::string speaker = lowercase(value.get_ref<const std::string&>());
    for (const Speaker& known : kRoles) {
      if (known.name == speaker) role_ = known.role;
    }
    for (const Speaker& known : kShareGptSpeakers) {
      if (is_sharegpt && known.name == speaker) role_ = known.role;
    }
    if (!role_.empty()) return speaker;
    throw InputError(fmt::format("{}, not {}",
                                 is_sharegpt
                                     ? R"("from" must be system, human, gpt, function_call or observation)"
                                     : R"("role" must be system, developer, user, assistant or tool)",
                                 excerpt(value.get_ref<const std::string&>())));
  }

  // Most templates look for "reasoning_content". The other two names stay, for the templates that use them.
  void read_reasoning() {
    reasoning_ = entry_.take("reasoning_content");
    if (!reasoning_.is_null() && !reasoning_.is_string())
      refuse_type("reasoning_content", "a string", reasoning_);
    for (const char* name : {"reasoning", "thinking"}) {
      if (const Json* other = entry_.peek(name);
          other != nullptr && other->is_string() && is_empty(reasoning_))
        reasoning_ = *other;
    }
  }

  void add_calls(Json value, std::string_view name) {
    Json calls = parsed(std::move(value), name);
    if (is_empty(calls)) return;
    if (calls.is_object()) {
      calls_.push_back(read_tool_call(std::move(calls)));
      return;
    }
    for (Json& call : list_in(std::move(calls), name)) calls_.push_back(read_tool_call(std::move(call)));
  }

  void read_content(Json content, const char* name) {
    if (content.is_array()) {
      std::string text;
      for (Json& part : content) read_part(std::move(part), text);
      content_ = std::move(text);
    } else if (content.is_string() || (content.is_null() && !calls_.empty())) {
      content_ = std::move(content);
    } else {
      refuse_type(name, "a string or a list of text parts", content);
    }
  }

  void read_part(Json value, std::string& text) {
    if (value.is_string()) {
      text += value.get_ref<const std::string&>();
      return;
    }
    Entry part(std::move(value), "part");
    const std::string type = part.peek("type") != nullptr ? part.take_text("type") : "text";
    const std::string_view name = part.peek("value") != nullptr ? "value" : "text";
    if (type == "text" || type == "input_text" || type == "output_text") {
      text += part.take_text(name);
    } else if (type == "reasoning" || type == "thinking") {
      if (reasoning_.is_null()) reasoning_ = "";
      reasoning_.get_ref<std::string&>() += part.take_text(part.peek(type) != nullptr ? type : name);
    } else if (type == "tool_call") {
      add_calls(part.take(name), name);
    } else {
      throw InputError(
          fmt::format("a part of the content is of type {}, but only text can be trained on", excerpt(type)));
    }
  }

  // Some datasets give every turn a weight, but only the assistant's are ever in the loss.
  bool read_weights() {
    bool counts = role_ == "assistant";
    for (const std::string_view name : kWeights) {
      const Json weight = entry_.take(name);
      if (weight.is_null() || role_ != "assistant" || weight == true || weight == 1) continue;
      if (weight != false && weight != 0) {
        throw InputError(fmt::format("{} must be 0 or 1, since a turn is in the loss or is not, but is {}",
                                     excerpt(name), excerpt(to_compact_text(weight))));
      }
      counts = false;
    }
    return counts;
  }

  Entry entry_;
  std::string_view role_;
  bool has_content_ = false;  // A template may tell a missing content from a null one.
  Json content_;
  Json reasoning_;
  Json::array_t calls_;
};

}  // namespace

Json::array_t list_in(Json value, std::string_view name) {
  Json list = parsed(std::move(value), name);
  if (list.is_null()) return {};
  if (!list.is_array()) refuse_type(name, "a list", list);
  return std::move(list.get_ref<Json::array_t&>());
}

MessageFacts read_message(Json entry, Json& message) {
  MessageReader reader(std::move(entry));
  message = reader.take_message();
  return reader.facts;
}

Json read_template_variables(const DataRecord& record) {
  constexpr std::string_view kField = "chat_template_kwargs";
  if (!record.is_filled(kField)) return Json::object();
  return Entry(record.value(kField), kField).object_after({});
}

// OpenAI's older "functions" are tools without their wrapper.
Json read_tools(const DataRecord& record) {
  Json::array_t tools;
  for (const std::string_view field : {"tools", "functions"}) {
    if (!record.is_filled(field)) continue;
    const std::string name = record.spelling(field);
    for (Json& item : list_in(record.value(field), name)) {
      Json tool = parsed(std::move(item), name);
      if (!tool.is_object())
        throw InputError(fmt::format("each item of {} must be an object", excerpt(name)));
      check_is_json(tool, name);
      tools.push_back(field == "tools" ? std::move(tool)
                                       : Json{{"type", "function"}, {"function", std::move(tool)}});
    }
  }
  return tools.empty() ? Json() : Json(std::move(tools));
}

}  // namespace trainer
