#include "trainer/chat/jinja/lexer.h"

#include <array>
#include <charconv>

#include "trainer/chat/jinja/value.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer::jinja {
namespace {

bool is_name_part(int32_t letter) { return letter == '_' || is_alphabetic(letter) || is_digit(letter); }
bool starts_with_digit(std::string_view text) { return !text.empty() && text[0] >= '0' && text[0] <= '9'; }

// Returns the offset of the first "{{", "{%" or "{#", or else the text's size.
size_t find_tag(std::string_view text) {
  for (size_t at = 0; at + 1 < text.size(); ++at) {
    if (text[at] == '{' && (text[at + 1] == '{' || text[at + 1] == '%' || text[at + 1] == '#')) return at;
  }
  return text.size();
}

// If `text` starts with the tag {% word %}, returns the offset of its "%}" or of the sign before that.
size_t match_bare_tag(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return kNowhere;
  std::string_view rest = text.substr(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2);
  rest = strip_left(rest, is_space);
  if (!rest.starts_with(word)) return kNowhere;
  rest = strip_left(rest.substr(word.size()), is_space);
  const bool ends =
      rest.starts_with("%}") || rest.starts_with("-%}") || (rest.starts_with("+%}") && word != "raw");
  return ends ? text.size() - rest.size() : kNowhere;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    try {
      for (take_data(find_tag(rest_)); !rest_.empty(); take_data(find_tag(rest_))) take_tag();
    } catch (const InputError& error) {
      throw InputError(at_line(line_, error.what()));
    }
    add(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_while(bool (*holds)(int32_t)) {
    return take(rest_.size() - strip_left(rest_, holds).size());
  }

  // Takes the text before a tag, or before the end.
  void take_data(size_t size) {
    std::string_view data = rest_.substr(0, size);
    const std::string_view opening = rest_.substr(size, 3);
    if (opening.size() == 3 && opening[2] == '-') {
      data = strip_right(data, is_space);
    } else if (!opening.empty() && opening[1] != '{' && !opening.ends_with('+')) {
      const std::string_view bare = strip_right(data, [](int32_t c) { return c != '\n' && is_space(c); });
      const size_t end = bare.data() + bare.size() - source_.data();
      if (end == 0 || source_[end - 1] == '\n') data = bare;
    }
    if (!data.empty()) add(Token::Kind::kData, data);
    take(size);
  }

  // Takes a tag's last two characters and the sign before them.
  void take_tag_end(bool trims_line_end) {
    const char sign = rest_[0];
    take(sign == '-' || sign == '+' ? 3 : 2);
    if (sign == '-') take_while(is_space);
    if (sign != '-' && sign != '+' && trims_line_end && rest_.starts_with('\n')) take(1);
  }

  void take_tag() {
    if (const size_t end = match_bare_tag(rest_, "raw"); end != kNowhere) return take_raw(end);
    const char kind = take(2)[1];
    if (rest_.starts_with('-') || rest_.starts_with('+')) take(1);
    if (kind == '#') {
      const size_t end = rest_.find("#}");
      if (end == kNowhere) throw InputError("a comment is not closed");
      take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
      return take_tag_end(true);
    }
    const bool is_output = kind == '{';
    add(is_output ? Token::Kind::kOutputStart : Token::Kind::kStatementStart, is_output ? "{{" : "{%");
    const std::string_view closing = is_output ? "}}" : "%}";
    for (open_brackets_ = 0;; take_word()) {
      take_while(is_space);
      if (rest_.empty()) throw InputError("a tag is not closed");
      const bool has_sign = rest_[0] == '-' || (rest_[0] == '+' && !is_output);
      if (open_brackets_ <= 0 && rest_.substr(has_sign ? 1 : 0).starts_with(closing)) break;
    }
    add(Token::Kind::kTagEnd, closing);
    take_tag_end(!is_output);
  }

  void take_raw(size_t tag_end) {
    take(tag_end);
    take_tag_end(false);
    size_t at = rest_.find("{%");
    while (at != kNowhere && match_bare_tag(rest_.substr(at), "endraw") == kNowhere)
      at = rest_.find("{%", at + 1);
    if (at == kNowhere) throw InputError("an endraw is missing");
    take_data(at);
    take(match_bare_tag(rest_, "endraw"));
    take_tag_end(true);
  }

  void take_word() {
    static constexpr std::array<std::string_view, 6> kPairs = {"//", "**", "==", "!=", "<=", ">="};
    if (rest_[0] == '\'' || rest_[0] == '"') return take_string();
    if (starts_with_digit(rest_)) return take_number();
    if (is_name_part(first_code_point(rest_))) return add(Token::Kind::kName, take_while(is_name_part));
    if (std::ranges::count(kPairs, rest_.substr(0, 2)) > 0) return add(Token::Kind::kSign, take(2));
    if (std::string_view("+-*/%~<>=.:|,()[]{}").find(rest_[0]) == kNowhere)
      throw InputError("the character " + excerpt(rest_.substr(0, character_size(rest_[0]))) +
                       " is unexpected");
    if (std::string_view("([{").find(rest_[0]) != kNowhere) ++open_brackets_;
    if (std::string_view(")]}").find(rest_[0]) != kNowhere) --open_brackets_;
    add(Token::Kind::kSign, take(1));
  }

  void take_number() {
    std::string number;
    const auto take_digits = [&] {
      while (starts_with_digit(rest_) || (rest_.starts_with('_') && starts_with_digit(rest_.substr(1))))
        number += take(1);
    };
    // In `items.0.1`, the digits are two indices.
    const bool may_be_float = rest_.data()[-1] != '.';
    take_digits();
    if (number == "0" && !rest_.empty() && std::string_view("xXoObB").find(rest_[0]) != kNowhere)
      number += take_while(is_name_part);
    const size_t whole = number.size();
    if (may_be_float && rest_.starts_with('.') && starts_with_digit(rest_.substr(1))) {
      number += take(1);
      take_digits();
    }
    if (may_be_float && (rest_.starts_with('e') || rest_.starts_with('E'))) {
      const size_t size = rest_.substr(1).starts_with('-') || rest_.substr(1).starts_with('+') ? 2 : 1;
      if (starts_with_digit(rest_.substr(size))) number += take(size);
      take_digits();
    }
    const Token::Kind kind = number.size() == whole ? Token::Kind::kInteger : Token::Kind::kFloat;
    std::erase(number, '_');
    add(kind, number);
  }

  void take_string() {
    const char quote = take(1)[0];
    TextBuilder out(budget_);
    while (!rest_.starts_with(quote)) {
      if (rest_.size() < 2) throw InputError("a string is not closed");
      rest_[0] == '\\' ? take_escape(out) : out.append(take(1));
    }
    take(1);
    add(Token::Kind::kString, out.take().bytes);
  }

  // Jinja reads a string with Python's codec unicode-escape.
  void take_escape(TextBuilder& out) {
    static constexpr std::string_view kLetters = "\\'\"abfnrtv";
    static constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    take(1);
    const char letter = rest_[0];
    const auto take_code = [&](size_t most, int base) {
      const std::string_view digits = rest_.substr(0, most);
      uint32_t code = 0;
      const size_t size = std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin();
      if (base == 16 && size < most) throw InputError("an escape has too few digits");
      take(size);
      out.append_code_point(static_cast<int32_t>(std::min(code, 0x110000U)));
    };
    if (letter >= '0' && letter <= '7') return take_code(3, 8);
    if (const size_t width = std::string_view("xuU").find(letter); width != kNowhere) {
      take(1);
      return take_code(size_t{2} << width, 16);
    }
    if (letter == 'N') unsupported("the escape \\N");
    const size_t known = kLetters.find(letter);
    if (known == kNowhere && letter != '\n') return out.append("\\");
    take(1);
    if (known != kNowhere) out.append(kMeanings.substr(known, 1));
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Token> tokens_;
  Budget budget_;
  int line_ = 1;
  int open_brackets_ = 0;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  // Jinja reads every line end as a line feed, and drops the last.
  std::string text;
  append_replaced(source, "\r\n", "\n", text);
  std::ranges::replace(text, '\r', '\n');
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).run();
}

std::string at_line(int line, std::string_view cause) {
  return "at its line " + std::to_string(line) + ", " + std::string(cause);
}

}  // namespace trainer::jinja
