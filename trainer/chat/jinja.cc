#include "trainer/chat/jinja.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/utf8.h"
#include "trainer/chat/jinja_expression.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer::jinja {
namespace {

constexpr size_t kMaxSourceBytes = 65536;
constexpr int kMaxDepth = 32;
constexpr size_t kStepsPerRound = 20;  // Each round of a loop builds the map `loop`.

struct Rendering : Context {
  void write(std::string_view more) { append(text, more, budget); }

  std::string text;
};

using Statement = std::function<void(Rendering&)>;
using Block = std::vector<Statement>;

void run(const Block& block, Rendering& rendering) {
  rendering.budget.spend_steps(block.size());
  for (const Statement& statement : block) statement(rendering);
}

size_t bytes_in(const Value& value) {
  size_t bytes = sizeof(Value) + value.copied_bytes();
  if (const Fields* fields = value.fields()) {
    for (const auto& [name, field] : *fields) bytes += bytes_in(field);
  }
  return bytes;
}

// The one list among the variables is that of the messages.
Budget budget_for(const Fields& variables) {
  size_t bytes = 0;
  for (const auto& [name, value] : variables) {
    const auto* list = std::get_if<std::shared_ptr<const List>>(&value.data);
    if (list == nullptr) continue;
    for (const Value& message : **list) bytes += bytes_in(message);
  }
  return Budget(bytes);
}

// Returns the offset of the first "{{", "{%" or "{#", or else the text's size.
size_t find_tag(std::string_view text) {
  for (size_t at = 0; at + 1 < text.size(); ++at) {
    if (text[at] == '{' && (text[at + 1] == '{' || text[at + 1] == '%' || text[at + 1] == '#')) return at;
  }
  return text.size();
}

void run_loop(const std::string& variable, const List& items, const Block& body, Rendering& rendering) {
  const int64_t size = std::ssize(items);
  for (int64_t i = 0; i < size; ++i) {
    rendering.budget.spend_steps(kStepsPerRound);
    rendering.budget.spend_bytes(3 * items[i].copied_bytes());  // It is also a previtem and a nextitem.
    Fields loop = {{"index0", {i}},          {"index", {i + 1}},  {"revindex0", {size - i - 1}},
                   {"revindex", {size - i}}, {"first", {i == 0}}, {"last", {i + 1 == size}},
                   {"length", {size}}};
    if (i > 0) loop["previtem"] = items[i - 1];
    if (i + 1 < size) loop["nextitem"] = items[i + 1];
    rendering.scopes.push_back({{variable, items[i]}, {"loop", Value::map(std::move(loop))}});
    run(body, rendering);
    rendering.scopes.pop_back();
  }
}

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source), rest_(source) {}

  Block whole() {
    try {
      Block block = statements();
      if (closer_) closer_->expect_end();
      return block;
    } catch (const InputError& error) {
      const auto line = std::ranges::count(source_.substr(0, rest_.data() - source_.data()), '\n') + 1;
      throw InputError(fmt::format("at its line {}, {}", line, error.what()));
    }
  }

 private:
  // Parses up to the end, or up to a tag that opens nothing, which is left in `closer_`.
  Block statements() {
    if (++depth_ > kMaxDepth) unsupported("blocks nested over 32 deep");
    Block block;
    std::optional<Tag> closer;
    while (!closer) {
      const char kind = take_text(block);
      if (kind == '\0') break;
      if (kind == '#') {
        const size_t end = rest_.find("#}");
        if (end == std::string_view::npos) throw InputError("a comment is not closed");
        rest_.remove_prefix(end > 0 && rest_[end - 1] == '-' ? end - 1 : end);
        close_tag(kind);
        continue;
      }
      Tag tag(rest_, kind == '{' ? "}}" : "%}");
      close_tag(kind);
      if (kind == '{') {
        block.emplace_back([value = tag.expression()](Rendering& r) { r.write(value(r).text()); });
      } else if (tag.accept("if")) {
        block.push_back(choice(tag));
      } else if (tag.accept("for")) {
        block.push_back(loop(tag));
      } else if (tag.accept("set")) {
        block.push_back(assignment(tag));
      } else if (!tag.accept("generation") && !tag.accept("endgeneration")) {  // Those two only mark answers.
        closer = tag;
      }
      if (!closer) tag.expect_end();
    }
    closer_ = std::move(closer);
    --depth_;
    return block;
  }

  // Takes the text before the next tag, and the tag's opening. Returns its second character, or 0 at the end.
  char take_text(Block& block) {
    const size_t start = find_tag(rest_);
    std::string_view text = rest_.substr(0, start);
    const char kind = start < rest_.size() ? rest_[start + 1] : '\0';
    rest_.remove_prefix(std::min(rest_.size(), start + 2));
    if (rest_.starts_with('-')) {
      text = strip_right(text, is_white_space);
      // A block tag's indentation is dropped.
    } else if ((kind == '%' || kind == '#') && !rest_.starts_with('+')) {
      const std::string_view bare =
          strip_right(text, [](int32_t c) { return c != '\n' && is_white_space(c); });
      const size_t end = bare.data() + bare.size() - source_.data();
      if (end == 0 || source_[end - 1] == '\n') text = bare;
    }
    if (rest_.starts_with('-') || rest_.starts_with('+')) rest_.remove_prefix(1);
    if (!text.empty()) block.emplace_back([copy = std::string(text)](Rendering& r) { r.write(copy); });
    return kind;
  }

  void close_tag(char kind) {
    const char sign = rest_[0];
    rest_.remove_prefix(sign == '-' || sign == '+' ? 3 : 2);
    if (sign == '-') {
      rest_ = strip_left(rest_, is_white_space);
    } else if (kind != '{' && sign != '+' && rest_.starts_with('\n')) {
      rest_.remove_prefix(1);
    }
  }

  bool closed_by(std::string_view word) { return closer_ && closer_->accept(word); }

  void expect_closer(std::string_view word) {
    if (!closer_) throw InputError(fmt::format("an {} is missing", word));
    closer_->expect(word);
  }

  Statement choice(Tag& tag) {
    std::vector<Expression> conditions = {tag.expression()};
    std::vector<Block> branches = {statements()};
    while (closed_by("elif")) {
      conditions.push_back(closer_->expression());
      closer_->expect_end();
      branches.push_back(statements());
    }
    branches.push_back(closed_by("else") ? statements() : Block{});
    expect_closer("endif");
    return [conditions, branches](Rendering& r) {
      const auto taken =
          std::ranges::find_if(conditions, [&](const Expression& test) { return test(r).truth(); });
      run(branches[taken - conditions.begin()], r);
    };
  }

  Statement loop(Tag& tag) {
    const std::string variable = tag.name();
    // Llama 3.1 unpacks pairs, but only where it writes tool calls.
    const bool unpacks = tag.accept(",");
    if (unpacks) tag.name();
    tag.expect("in");
    const Expression items = tag.alternatives();
    const Block body = statements();
    expect_closer("endfor");
    if (unpacks) return [](Rendering&) { unsupported("a loop with two variables"); };
    return [=](Rendering& r) { run_loop(variable, *items(r).items(r.budget), body, r); };
  }

  static Statement assignment(Tag& tag) {
    const std::string variable = tag.name();
    const std::string member = tag.accept(".") ? tag.name() : "";
    tag.expect("=");
    return [variable, member, expression = tag.expression()](Rendering& r) {
      Value value = expression(r);
      if (member.empty()) {
        r.scopes.back()[variable] = std::move(value);
        return;
      }
      const Value owner = r.look_up(variable);
      // Holding a list or a map, a namespace could come to hold itself.
      if (owner.fields() == nullptr ||
          (passes("iterable", value) && !value.is<std::string>() && !value.is<Undefined>())) {
        unsupported(fmt::format("this assignment to {}.{}", variable, member));
      }
      (*owner.fields())[member] = std::move(value);
    };
  }

  std::string_view source_;
  std::string_view rest_;
  std::optional<Tag> closer_;
  int depth_ = 0;
};

}  // namespace

Renderer compile(std::string_view source) {
  if (source.size() > kMaxSourceBytes) throw InputError("it is over 64 KiB long, which is the limit");
  if (find_invalid_utf8(source) != std::string_view::npos) throw InputError("it is not UTF-8");
  // Jinja reads every line end as a line feed, and drops the last.
  std::string text;
  append_replaced(source, "\r\n", "\n", text);
  std::ranges::replace(text, '\r', '\n');
  if (text.ends_with('\n')) text.pop_back();
  return [block = Parser(text).whole()](Fields variables) {
    Rendering rendering{{.budget = budget_for(variables)}};
    rendering.scopes.push_back(std::move(variables));
    run(block, rendering);
    return std::move(rendering.text);
  };
}

}  // namespace trainer::jinja
