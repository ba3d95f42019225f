// Seeded properties of the readers of records: what is sound is read back exactly, and what is damaged is an
// InputError.
#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/trainer/data/dice.h"
#include "trainer/chat/conversation.h"
#include "trainer/data/containers/json_array.h"
#include "trainer/data/containers/record_json.h"
#include "trainer/data/records/recognizer.h"
#include "trainer/data/token_file.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Row {
  bool operator==(const Row&) const = default;

  int64_t place = 0;
  std::string json;
};

std::vector<Row> rows_of(TokenFormat format, const std::string& contents) {
  const Recognizer recognizer({});
  const auto reader = container_of(format)->open(write_file("rows", contents), recognizer.columns());
  std::vector<Row> all;
  while (const auto rows = reader->next()) {
    for (size_t row = 0; row < rows->size(); ++row) {
      Json value;
      rows->read(row, value);
      all.push_back({rows->place(row), value.dump()});
    }
  }
  return all;
}

// The text is rich in what separates and quotes things.
std::string awkward_text(Dice& dice) {
  static constexpr std::array kPieces = {"\"",   "\"\"", ",", ", ", ";",  "\t", "\r",
                                         "\r\n", "\\",   "]", "}",  "[{", "NaN"};
  std::string text;
  for (size_t count = dice.below(8); count > 0; --count)
    text += dice.below(2) == 0 ? dice.text(2) : kPieces.at(dice.below(kPieces.size()));
  return text;
}

Json random_json(Dice& dice, int depth) {
  const size_t kind = dice.below(depth > 0 ? 6 : 4);
  if (kind == 0) return dice.below(2) == 0 ? Json() : Json(true);
  if (kind == 1) return static_cast<double>(dice.below(1000)) / 8;
  if (kind < 4) return awkward_text(dice);
  Json value = kind == 4 ? Json::array() : Json::object();
  for (size_t count = dice.below(dice.below(9) == 0 ? 30 : 4); count > 0; --count)
    (kind == 4 ? value.emplace_back() : value[awkward_text(dice)]) = random_json(dice, depth - 1);
  return value;
}

TEST_CASE("a record is parsed as the library parses it, with its keys in order") {
  Dice dice;
  for (int round = 0; round < 4000; ++round) {
    std::string text = random_json(dice, 3).dump();
    if (round % 2 == 0) text = dice.damage(text);
    const Json expected = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    CAPTURE(text);
    Json parsed;
    if (!expected.is_discarded() && text.find('\0') == std::string::npos) {
      parse_record_json(text, parsed);
      REQUIRE(parsed.dump() == expected.dump());
    } else if (text.find("NaN") == std::string::npos) {
      REQUIRE_THROWS_AS(parse_record_json(text, parsed), InputError);
    }
  }
}

TEST_CASE("NaN and Infinity are null outside strings, and of a repeated key the last value counts") {
  Json parsed;
  parse_record_json(R"({"a": NaN, "b\\": "NaN \" NaN", "c": [-Infinity, Infinity], "a": [NaN]})", parsed);
  CHECK(parsed.dump() == R"({"a":[null],"b\\":"NaN \" NaN","c":[null,null]})");
  CHECK_THROWS_WITH(parse_record_json("[NaN,NaN,x]", parsed), ContainsSubstring("at byte 10"));
  std::string many = "{";
  for (int key = 0; key < 100; ++key) many += fmt::format(R"("k{}": {}, )", key % 50, key);
  parse_record_json(many + R"("end": 0})", parsed);
  CHECK(parsed.size() == 51);
  CHECK(parsed.front() == 50);
}

TEST_CASE("a JSON array gives its items, however it is spaced and wherever its blocks end") {
  Dice dice;
  Json array = Json::array();
  std::vector<Row> expected;
  for (int64_t row = 1; row <= 12000; ++row)
    expected.push_back({row, array.emplace_back(random_json(dice, 3)).dump()});
  REQUIRE(array.dump().size() > 2 * kChunkBytes);
  for (const int indent : {-1, 0, 2}) {
    REQUIRE(starts_json_array(array.dump(indent).substr(0, 65536)));
    REQUIRE((rows_of(TokenFormat::kJsonArray, "\ufeff \n" + array.dump(indent) + "\r\n") == expected));
  }
  CHECK(rows_of(TokenFormat::kJsonArray, "[ ]").empty());
}

TEST_CASE("a damaged JSON array is refused, or is read as the library reads it") {
  const std::string sound =
      "[{\"text\": \"a \\\"]}, b\\\\\", \"n\": [1, {}]},\n {\"text\": \"second one\"}, 7, \"x\"]";
  check_damaged(sound, 3000, [](const std::string& text) {
    const std::vector<Row> rows = rows_of(TokenFormat::kJsonArray, text);
    const Json expected = text.empty() ? Json::array() : Json::parse(text);
    REQUIRE(rows.size() == expected.size());
    for (size_t i = 0; i < rows.size(); ++i) REQUIRE(rows[i].json == expected[i].dump());
  });
}

// Quotes as RFC 4180 says.
std::string written_cell(const std::string& text, char separator, bool always) {
  if (!always && text.find_first_of(std::string("\"\r\n") + separator) == std::string::npos) return text;
  std::string cell = "\"";
  for (const char byte : text) cell.append(byte == '"' ? 2 : 1, byte);
  return cell + '"';
}

int64_t line_ends_in(const std::string& text) {
  int64_t count = 0;
  for (size_t at = 0; at < text.size(); ++at)
    count += text[at] == '\n' || (text[at] == '\r' && text[at + 1] != '\n') ? 1 : 0;
  return count;
}

TEST_CASE("a table gives its cells and their lines, in every dialect") {
  Dice dice;
  for (int round = 0; round < 120; ++round) {
    const char separator = std::array{',', ';', '\t', '|'}.at(dice.below(4));
    const std::string between = separator + std::string(dice.below(2), ' ');
    const std::string end = std::array{"\n", "\r\n", "\r"}.at(dice.below(3));
    const bool always = dice.below(3) == 0;
    const auto written = [&](const std::string& prompt, const std::string& other,
                             const std::string& completion) {
      return fmt::format("{1}{0}{2}{0}{3}{4}", between, written_cell(prompt, separator, always),
                         written_cell(other, separator, always), written_cell(completion, separator, always),
                         end);
    };
    std::string file = dice.below(2) == 0 ? "" : fmt::format("\ufeffA title{0}{0}", end);
    file += written("prompt", "id", "completion");
    int64_t line = 1 + line_ends_in(file);
    std::vector<Row> expected;
    for (size_t count = round < 6 ? 9000 : dice.below(9); count > 0; --count) {
      const std::string prompt = awkward_text(dice) + "?";
      const std::string completion = awkward_text(dice) + std::string(dice.below(500) == 0 ? 40000 : 0, 'x');
      expected.push_back({line, Json{{"prompt", prompt}, {"completion", completion}}.dump()});
      const std::string text =
          written(prompt, awkward_text(dice), completion) + (dice.below(5) == 0 ? end : "");
      line += line_ends_in(text);
      file += text;
    }
    if (dice.below(2) == 0) file.resize(file.size() - end.size());
    CAPTURE(round);
    REQUIRE((rows_of(TokenFormat::kCsv, file) == expected));
  }
}

TEST_CASE("a damaged table is refused, or gives rows in the order of their lines") {
  const std::string sound =
      "prompt,completion\nThe sky?,\"Blue, \"\"mostly\"\".\"\n\"Two\nlines\",Green grass.\n";
  for (const char separator : {',', '\t'}) {
    std::string table = sound;
    std::ranges::replace(table, ',', separator);
    check_damaged(table, 1500, [](const std::string& text) {
      const std::vector<Row> rows = rows_of(TokenFormat::kCsv, text);
      REQUIRE(std::ranges::adjacent_find(rows, std::greater_equal{}, &Row::place) == rows.end());
      REQUIRE((rows.empty() || rows.back().place <= 1 + line_ends_in(text)));
    });
  }
}

TEST_CASE("stray quotes that would each have the rest of a table split again are refused") {
  std::string table = "prompt\tcompletion\n";
  for (int row = 0; row < 200000; ++row) table += "\"a\"" + std::string(20, 'b') + "\t\"\n";
  CHECK_THROWS_WITH(rows_of(TokenFormat::kTsv, table), ContainsSubstring("quote"));
}

TEST_CASE("a damaged record is refused, or gives a whole conversation") {
  const Recognizer recognizer({});
  for (
      const char* sound :
      {R"({"system":"s","tools":"[{\"name\":\"f\"}]","messages":[{"role":"user","content":[{"type":"text","text":"a b c"}]},)"
       R"({"role":"assistant","weight":1,"tool_calls":[{"function":{"name":"f","arguments":"{\"a\":[1]}"}}]}]})",
       R"({"conversations":[{"from":"human","value":"a b c"},{"from":"function_call","value":"{\"name\":\"f\"}"}]})",
       R"({"prompt":"a b c","completion":[{"role":"assistant","content":"d e f","function_call":{"name":"f"}}]})",
       R"({"instruction":"a b c d","input":"e f g","output":"h i j k","history":[["l m","n o"]]})"}) {
    check_damaged(sound, 2500, [&](const std::string& line) {
      const auto rows = jsonl_container().open(write_file("one.jsonl", line), {})->next();
      if (rows->size() == 0) return;
      DataRecord record(*rows, 0, recognizer.names());
      const Example example = recognizer.shape_of(record).read(record);
      const Conversation& conversation = *std::get<std::shared_ptr<Conversation>>(example);
      REQUIRE(conversation.in_loss.size() == conversation.messages.size());
      for (size_t i = 0; i < conversation.in_loss.size(); ++i)
        REQUIRE((!conversation.in_loss[i] || conversation.messages[i].at("role") == "assistant"));
    });
  }
}

// Replaces one value somewhere in the tree by a random one.
void replace_a_value(Dice& dice, Json& value) {
  if (value.is_structured() && !value.empty() && dice.below(6) != 0) {
    replace_a_value(dice, *std::next(value.begin(), static_cast<int64_t>(dice.below(value.size()))));
  } else {
    value = random_json(dice, 2);
  }
}

TEST_CASE("a value of any type, anywhere in a conversation, is taken or is an InputError") {
  const Json sound = Json::parse(R"({"system": "s", "functions": [{"name": "f"}], "messages": [
    {"role": "system", "content": "s"}, {"role": "user", "content": [{"type": "text", "value": "a"}]},
    {"role": "assistant", "content": [{"type": "reasoning", "text": "r"}], "reasoning_content": "q", "weight": 0,
     "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": {"a": 1}}}, {"name": "g"}]}]})");
  const Recognizer recognizer({});
  Dice dice;
  int refused = 0;
  constexpr int kRounds = 4000;
  for (int round = 0; round < kRounds; ++round) {
    Json changed = sound;
    replace_a_value(dice, changed);
    try {
      DataRecord record(*jsonl_container().open(write_file("one.jsonl", changed.dump()), {})->next(), 0,
                        recognizer.names());
      recognizer.shape_of(record).read(record);
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > kRounds / 2);
  CHECK(refused < kRounds);
}

TEST_CASE("a .npy file with a damaged header is refused, or has whole ids within the file") {
  const std::string dictionary = "{'descr': '<u2', 'fortran_order': False, 'shape': (2, 3), }    \n";
  const std::string header =
      std::string("\x93NUMPY\1\0", 8) + static_cast<char>(dictionary.size()) + '\0' + dictionary;
  check_damaged(header, 3000, [](const std::string& start) {
    const TokenFile file(write_file("ids.npy", start + std::string(12, '\0')), TokenFormat::kDetect);
    REQUIRE(file.size() <= 12);
    file.check_ids(0, file.size(), int64_t{1} << 31);
  });
}

}  // namespace
}  // namespace trainer
