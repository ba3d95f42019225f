// Seeded properties of the parsers: what is sound is read back exactly, and what is damaged is an InputError.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8proc.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <map>

#include "core/utf8.h"
#include "tests/trainer/data/dice.h"
#include "trainer/data/byte_stream.h"
#include "trainer/data/megatron_writer.h"
#include "trainer/data/packed_array.h"
#include "trainer/data/token_file.h"
#include "trainer/data/tokenizing.h"
#include "trainer/tokenizer/encoder.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer {
namespace {

constexpr const char* kByteLevel = R"({"added_tokens":[{"id":7,"content":"<s>","special":true,"lstrip":true}],
"normalizer":{"type":"NFC"},"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits","individual_digits":true},
{"type":"Split","pattern":{"Regex":" ?\\p{L}+|\\s*"},"behavior":"Isolated"},{"type":"ByteLevel","use_regex":false}]},
"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{}}],
"special_tokens":{"<s>":{"ids":[7]}}},"decoder":{"type":"ByteLevel"},"model":{"type":"BPE","unk_token":"7",
"vocab":{"a":0,"b":1,"Ġ":2,"ab":3,"Ġab":4,"7":5,"abab":6},"merges":["a b",["Ġ","ab"],"ab ab"]}})";

std::string byte_fallback_json() {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += fmt::format(R"("<0x{:02X}>":{},)", byte, byte);
  return R"({"pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":"first","split":false},
"decoder":{"type":"Metaspace"},"model":{"byte_fallback":true,"vocab":{)" +
         bytes + R"("a":256,"b":257,"▁":258,"ab":259,"b▁":260},"merges":["b ▁","a b"]}})";
}

Tokenizer tokenizer_of(const std::string& json) {
  return Tokenizer::open("tokenizer.json", {{"tokenizer.json", json}}, "model");
}

TEST_CASE("a damaged tokenizer.json is refused, or gives ids within its vocabulary") {
  const std::string text = Dice().text(60);
  for (const std::string& json : {std::string(kByteLevel), byte_fallback_json()}) {
    check_damaged(json, 1500, [&](const std::string& damaged) {
      const Tokenizer tokenizer = tokenizer_of(damaged);
      const Ids ids = tokenizer.encode(text);
      REQUIRE(std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < tokenizer.size(); }));
      REQUIRE(find_invalid_utf8(tokenizer.decode(ids)) == std::string_view::npos);
    });
  }
}

TEST_CASE("streamed decoding gives whole characters, and the text back") {
  const Tokenizer tokenizer = tokenizer_of(byte_fallback_json());
  Encoder encoder(tokenizer);
  Dice dice;
  for (int round = 0; round < 300; ++round) {
    const std::string text = "b" + dice.text(dice.below(30));
    Ids ids;
    encoder.append(text, ids);
    StreamDecoder decoder(tokenizer);
    std::string streamed;
    for (const int32_t id : ids) streamed += decoder.push(id);
    REQUIRE(streamed == text);
  }
  CHECK(Tokenizer::bytes().decode(Ids{0x61, 0xe4, 0xb8, 0x62, 0xff, 999, 0xf0, 0x9f}) ==
        "a\ufffdb\ufffd\ufffd");
}

TEST_CASE("checking UTF-8 and composing in runs agree with utf8proc on the whole text") {
  Dice dice;
  std::vector<int32_t> scratch;
  for (int round = 0; round < 5000; ++round) {
    const std::string text = round % 2 == 0 ? dice.text(12) : dice.damage(dice.text(12));
    uint8_t* whole = nullptr;
    const auto size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &whole,
                                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
    const std::unique_ptr<uint8_t, void (*)(void*)> owner(whole, std::free);
    REQUIRE((find_invalid_utf8(text) == std::string_view::npos) == (size >= 0));
    if (size < 0) continue;
    std::string composed;
    append_composed(text, composed, scratch);
    REQUIRE(composed == std::string(whole, whole + size));
  }
}

TEST_CASE("each line of damaged JSONL is taken or skipped, and harms no other") {
  Dice dice;
  std::string file;
  std::map<int64_t, std::string> untouched;
  int64_t records = 0;
  for (int64_t line = 1; line <= 30000; ++line) {
    std::string text = dice.text(dice.below(12));
    std::erase(text, '\n');
    std::string record = fmt::format(R"({{"id": [{}, {{}}], "text": "{}"}})", line, text);
    if (line % 3 == 0) {
      record = dice.damage(record);
      std::erase(record, '\n');
    } else {
      untouched[line] = text;
    }
    records += record.find_first_not_of(" \t\r") == std::string::npos ? 0 : 1;
    file += record + (dice.below(2) == 0 ? "\n" : "\r\n");
  }
  const InputFile input{write_file("damaged.jsonl", file), TokenFormat::kJsonl};
  Tokenizing tokenizing(Tokenizer::bytes(), {.skip_bad = true}, 3, [](const std::string&) {});
  std::map<int64_t, std::string> taken;
  const int64_t skipped = tokenizing.run({&input, 1}, [&](const Passage& passage) {
    taken[passage.line].assign(passage.ids.begin(), passage.ids.end());
  });
  CHECK(skipped > 5000);
  CHECK(skipped + std::ssize(taken) == records);
  CHECK(std::ranges::includes(taken, untouched));
}

TEST_CASE("a zstd file that is cut anywhere is refused") {
  const std::string text = Dice().text(300);
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 3));
  std::string read;
  for (ByteStream stream(write_file("whole.zst", packed)); stream.append_to(read, 7);) {
  }
  CHECK(read == text);
  for (size_t size = 4; size < packed.size(); ++size) {
    REQUIRE_THROWS_AS(ByteStream(write_file("cut.zst", packed.substr(0, size))).append_to(read, 9999),
                      InputError);
  }
}

// Reads all of it, and returns its documents.
std::vector<Ids> documents_of(const TokenFile& file) {
  file.check_ids(0, file.size(), 70000);
  std::vector<Ids> documents;
  for (int64_t i = 0; file.index() && i < file.index()->documents(); ++i) {
    const int64_t start = file.index()->document_start(i);
    file.read(start, documents.emplace_back(file.index()->document_start(i + 1) - start), 70000);
    if (!documents.back().empty()) REQUIRE(file.index()->document_after(start) == i + 1);
  }
  return documents;
}

TEST_CASE("a Megatron pair is read back as written, and a damaged one is refused or read within bounds") {
  Dice dice;
  const std::filesystem::path folder = std::getenv("TEST_TMPDIR");
  for (const int64_t vocab_size : {65499, 70000}) {
    std::vector<Ids> documents(12);
    MegatronWriter writer(folder, vocab_size);
    for (Ids& document : documents) {
      document.resize(dice.below(5));
      for (int32_t& id : document) id = static_cast<int32_t>(vocab_size - 1 - dice.below(9));
      writer.append(document);
      writer.end_document();
    }
    writer.commit();
    CHECK(documents_of(TokenFile(folder / "tokens.bin", TokenFormat::kDetect)) == documents);
    check_damaged(read_file(folder / "tokens.idx"), 1500, [&](const std::string& index) {
      write_file("tokens.idx", index);
      const TokenFile file(folder / "tokens.bin", TokenFormat::kDetect);
      int64_t tokens = 0;
      for (const Ids& document : documents_of(file)) tokens += std::ssize(document);
      REQUIRE(tokens == file.size());
    });
  }
}

TEST_CASE("an llm.c shard with a damaged header is refused, or has the tokens that it promises") {
  const std::array<int32_t, 3> header = {20240520, 1, 5};
  check_damaged(std::string(bytes_of_all(header)), 500, [](const std::string& start) {
    const TokenFile file(write_file("shard.bin", start + std::string(1012 + 10, '\0')), TokenFormat::kDetect);
    REQUIRE(file.size() == value_at<int32_t>(start + std::string(12, '\0'), 2));
    documents_of(file);
  });
}

}  // namespace
}  // namespace trainer
