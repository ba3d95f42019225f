// Templates that are damaged, random or past a limit, and the masks of random conversations.
#include "trainer/chat/chat.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>

#include "core/utf8.h"
#include "trainer/chat/conversation.h"
#include "trainer/chat/jinja/template.h"
#include "trainer/tokenizer/encoder.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string repeated(const std::string& part, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += part;
  return text;
}

ChatFormat format_of(const std::string& source) {
  return {Tokenizer::bytes(), {{"chat_template.jinja", source}}, "model"};
}

// Returns the text, with the bytes that are in the loss between « and ».
std::string marked(const ChatFormat& format, const Conversation& conversation) {
  Encoder encoder(Tokenizer::bytes());
  const ScoredIds encoded = format.encode(conversation, encoder);
  REQUIRE(encoded.scored.size() == encoded.ids.size());
  std::string text;
  for (size_t i = 0; i < encoded.ids.size(); ++i) {
    const bool is_in = encoded.scored[i] != 0;
    if (is_in && (i == 0 || encoded.scored[i - 1] == 0)) text += "«";
    text += static_cast<char>(encoded.ids[i]);
    if (is_in && (i + 1 == encoded.ids.size() || encoded.scored[i + 1] == 0)) text += "»";
  }
  return text;
}

void add(Conversation& conversation, const std::string& role, const std::string& content, bool in_loss) {
  conversation.messages.push_back({{"role", role}, {"content", content}});
  conversation.in_loss.push_back(in_loss);
}

TEST_CASE("answers are found whatever the messages say") {
  struct Form {
    std::string before_question, after_question, before_answer, end, after_answer;
  };
  const std::vector<Form> forms = {
      {"<|im_start|>user\n", "<|im_end|>\n", "<|im_start|>assistant\n", "<|im_end|>", "\n"},
      {"[INST]", "[/INST]", "", "</s>", ""},
      {"<user>", "</s>", "<assistant>", "</s>", ""},
      {"### Question:\n", "\n\n", "### Answer:\n", "\n<stop>", "\n\n"},
      {"<turn><user>", "<end>", "<turn><bot><say>", "</say><end>", ""},
  };
  // These write the turns in a loop over the messages, by index from a macro, and into one growing string.
  const std::vector<std::string> writers = {
      "{% for m in messages %}{{ turn(m) }}{% endfor %}",
      "{% for i in range(messages | length) %}{% for c in turn(messages[i]) %}{{ c }}{% endfor %}{% endfor "
      "%}",
      "{% set ns = namespace(all='') %}{% for m in messages | reverse %}{% set ns.all = turn(m) ~ ns.all %}"
      "{% endfor %}{{ '{}'.format(ns.all).split('a') | join('a') }}",
  };
  std::mt19937 dice(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  for (const Form& form : forms) {
    const std::vector<std::string> pieces = {
        "a", " ", "\n", "é", form.before_question, form.after_question, form.end, "Two.", form.before_answer};
    for (const std::string& writer : writers) {
      const ChatFormat format =
          format_of("{% macro turn(m) %}{% if m.role == 'user' %}{{ '" + form.before_question +
                    "' + m.content + '" + form.after_question + "' }}{% else %}{{ '" + form.before_answer +
                    "' + m.content + '" + form.end + form.after_answer + "' }}{% endif %}{% endmacro %}" +
                    writer + "{{ '" + form.before_answer + "' if add_generation_prompt }}");
      CHECK(format.end_of_turn_text() == form.end);
      for (int trial = 0; trial < 200; ++trial) {
        Conversation conversation;
        std::string expected;
        for (size_t turn = 0, turns = 2 + dice() % 6; turn < turns; ++turn) {
          std::string content;
          for (size_t count = dice() % 4; count > 0; --count) content += pieces[dice() % pieces.size()];
          const bool in_loss = turn % 2 == 1 && dice() % 4 != 0;
          add(conversation, turn % 2 == 0 ? "user" : "assistant", content, in_loss);
          if (turn % 2 == 0) {
            expected += form.before_question + content + form.after_question;
          } else {
            expected += form.before_answer + (in_loss ? "«" : "") + content + form.end +
                        (in_loss ? "»" : "") + form.after_answer;
          }
        }
        REQUIRE(marked(format, conversation) == expected);
      }
    }
  }
}

TEST_CASE("a damaged chat template is refused, or marks tokens of its own text") {
  const std::string source = R"({%- set ns = namespace(n=0) %}{# note #}
{% macro say(text, end='<|im_end|>') %}{% generation %}{{ '%s%s' % (text | trim, end) }}
{%- endgeneration %}{% endmacro %}
{% for m in messages[:9:1] if m.content is string %}{% set ns.n = ns.n + 1 %}
  {%- if m.role in ['user', "assistant"] and not (m.content is none or ns.n % 9 == -1) -%}
{{ '<|im_start|>{:>3}\n'.format(m['role']) ~ say(m.content.split('x')[-1] if loop.index > 0 else '\u00e9') }}
  {% elif range(1, 3) | length %}{{ raise_exception('no') }}{% else %}{% break %}{% endif %}{% endfor %}
{% filter indent(2) %}{{ {'a': [1.5, ns.n]} | tojson(indent=1) | map('upper') | select | join if tools }}
{% endfilter %}
{{ '<|im_start|>assistant\n' if add_generation_prompt }})";
  Conversation conversation{.tools = Json::array({1})};
  add(conversation, "user", "a <|im_end|>é", false);
  add(conversation, "assistant", " b", true);
  REQUIRE_THAT(marked(format_of(source), conversation), ContainsSubstring("assistant\n«b<|im_end|>»\n"));
  std::mt19937 dice(2);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  int taken = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::string damaged = source;
    for (size_t count = 1 + dice() % 2; count > 0; --count) {
      const size_t at = dice() % damaged.size();
      const size_t kind = dice() % 4;
      if (kind == 0) damaged[at] = static_cast<char>(dice());
      if (kind == 1) damaged[at] = damaged[dice() % damaged.size()];
      if (kind == 2) damaged.erase(at, 1 + dice() % 12);
      if (kind == 3) damaged.insert(at, damaged.substr(dice() % damaged.size(), 1 + dice() % 24));
    }
    try {
      const std::string text = marked(format_of(damaged), conversation);
      REQUIRE(find_invalid_utf8(text) == std::string::npos);
      ++taken;
    } catch (const InputError& error) {
      REQUIRE(error.status() == ExitStatus::kBadInput);
    }
  }
  CHECK(taken > 1000);
}

TEST_CASE("random words and bytes are refused with a line, or give UTF-8") {
  const std::vector<std::string> words = {"{{",          "}}",
                                          "{%",          "%}",
                                          "{#",          "#}",
                                          "-",           "+",
                                          "(",           ")",
                                          "[",           "]",
                                          "{",           "}",
                                          ",",           ":",
                                          ".",           "|",
                                          "=",           "*",
                                          "**",          "%",
                                          "//",          "~",
                                          "'",           "\\",
                                          "'é%s{'",      "'%'",
                                          "''",          "0",
                                          "1",           "-1",
                                          "1e9",         "9223372036854775807",
                                          " ",           "\n",
                                          "x",           " if ",
                                          " else ",      " for ",
                                          " in ",        " is ",
                                          " not ",       " set ",
                                          " raw ",       " endraw ",
                                          " endfor ",    "format",
                                          "round",       "center",
                                          "batch",       "slice",
                                          "int",         "truncate",
                                          "rsplit",      "tojson",
                                          "range",       "loop",
                                          "strftime_now"};
  std::mt19937 dice(3);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  int rendered = 0;
  for (int trial = 0; trial < 60000; ++trial) {
    std::string source;
    for (size_t count = dice() % 9; count > 0; --count)
      source += dice() % 30 == 0 ? std::string(1, static_cast<char>(dice())) : words[dice() % words.size()];
    if (trial % 2 == 0) source = "{{ " + source + " }}";
    if (find_invalid_utf8(source) != std::string::npos) {
      REQUIRE_THROWS_WITH(jinja::Template(source), "it is not UTF-8");
      continue;
    }
    try {
      const jinja::Text text = jinja::Template(source).render({});
      REQUIRE(find_invalid_utf8(text.bytes) == std::string::npos);
      ++rendered;
    } catch (const InputError& error) {
      REQUIRE(std::string_view(error.what()).starts_with("at its line "));
    }
  }
  CHECK(rendered > 10000);
}

TEST_CASE("a template is refused past its limits") {
  const std::string in_loop = "{% set ns = namespace(a=0) %}{% for i in range(9999) %}";
  for (const std::string& source : {
           "{{" + repeated("(", 400) + "1" + repeated(")", 400) + "}}",
           "{{" + repeated("not ", 9000) + "1}}",
           "{{" + repeated("-", 9000) + "1}}",
           "{{ 1" + repeated(" + 1", 9000) + "}}",
           "{{ 1" + repeated(" if 1 else 1", 9000) + "}}",
           "{% set " + repeated("(", 9000) + repeated(")", 9000) + "%}",
           repeated("{% if 1 %}", 99) + repeated("{% endif %}", 99),
           repeated(" ", 300000),
           in_loop + "{% set ns.a = [ns.a] %}{% endfor %}",
           in_loop + "{% for j in [ns.a] %}{% set ns.a = loop %}{% endfor %}{% endfor %}",
           in_loop + "{% set ns.a = {'a': ns.a}.get %}{% endfor %}",
           std::string("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
           std::string("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}"),
           std::string("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}"),
           std::string("{{ 'a' | map(*(['map'] * 99999)) | list }}"),
           std::string("{{ range(999999999) | length }}"),
           std::string("{{ 'abcdefgh' * 999999999999 }}"),
           std::string("{{ [1] * 999999999999 }}"),
           std::string("{{ 'a'.center(999999999999) }}"),
           std::string("{{ [1] | batch(999999999999, 0) | list }}"),
           std::string("{{ '%999999999999s' % 1 }}"),
           std::string("{{ 9 ** 999999999999 }}"),
       }) {
    CAPTURE(source.substr(0, 100));
    CHECK_THROWS_WITH(jinja::Template(source).render({}), ContainsSubstring("which is the limit"));
  }
}

}  // namespace
}  // namespace trainer
