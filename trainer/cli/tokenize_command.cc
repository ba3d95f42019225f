#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "trainer/cli/command.h"
#include "trainer/data/token_export.h"
#include "trainer/metrics/console.h"
#include "trainer/tasks/hub_inputs.h"
#include "trainer/tasks/text_files.h"

namespace trainer {
namespace {

struct TokenizeCommand final : Command {
  std::string tokenizer;
  std::string prefix;
  std::vector<std::string> paths;
  TokenFormat format = TokenFormat::kDetect;
  std::string text_key;
  RecordOptions records{
      .why_no_chat =
          "a token file cannot mark the answers of a conversation; give this file to data.train as it is"};
  std::optional<int64_t> threads;

  Usage usage() override {
    Usage usage{"tokenize", "Turn files of text or records into Megatron token files.",
                "--tokenizer gpt2/ --out web corpus/*.jsonl.zst"};
    usage.text("--tokenizer", tokenizer, "bytes, a tokenizer.json, its folder, or OWNER/NAME on the hub")
        .required = true;
    usage.text("--out", prefix, "Writes PREFIX.bin and PREFIX.idx").required = true;
    usage.list("FILE", paths, "Text or records, also gzip or zstd; a path, a folder or a glob").required =
        true;
    static const std::string kFormats = describe_formats(text_formats());
    usage.value("--format", format, types::spelt<TokenFormat>(kFormats, text_formats()), kFormats.c_str());
    usage.text("--text-key", text_key, "The field of a record that holds its text; by default text");
    usage.flag("--skip-bad-records", records.skip_bad, "Skip and count bad records");
    usage.value("--threads", threads, types::maybe(types::integer(1, 1024)),
                "By default one for each processor");
    return usage;
  }

  std::vector<InputFile> inputs() const {
    std::vector<InputFile> files;
    for (const std::string& path : paths) {
      FoundFiles found =
          find_files({fetch_data_files(path), format}, {.text_key = text_key.empty() ? "text" : text_key});
      std::ranges::for_each(found.notes, tell_progress);
      std::ranges::move(found.files, std::back_inserter(files));
    }
    for (InputFile& file : files) {
      if (!text_key.empty()) file.fields = {{"text", text_key}};
      if (!file.needs_tokenizer())
        throw InputError(fmt::format("{}: it holds tokens already; give it to data.train", file.path));
    }
    return files;
  }

  Tokenizer open_tokenizer() const {
    if (tokenizer == "bytes") return Tokenizer::bytes();
    const std::filesystem::path path = find_tokenizer(tokenizer);
    return Tokenizer::open("tokenizer.json", read_tokenizer_files(path), path);
  }

  int run(const Arguments& /*arguments*/) override {
    if (!std::filesystem::path(prefix).has_filename()) {
      throw InputError(fmt::format("--out must be the start of a file's name, as in {}tokens", prefix));
    }
    const std::vector<InputFile> files = inputs();
    const Tokenizer opened = open_tokenizer();
    Tokenizing tokenizing(opened, records, tokenizing_threads(threads), tell_progress);
    const ExportedTokens written = export_tokens(files, tokenizing, prefix);
    const std::optional<int32_t> end = opened.end_token();
    say(fmt::format(
        "wrote {0}.bin and {0}.idx: {1} document{2}, {3} tokens, {4}{5}", prefix,
        with_commas(written.documents), written.documents == 1 ? "" : "s", with_commas(written.tokens),
        end ? fmt::format("end token {} ({})", opened.decode({&*end, 1}), *end) : "no end token",
        records.skip_bad ? fmt::format("; {} bad records skipped", with_commas(written.bad_records)) : ""));
    return 0;
  }
};

}  // namespace

std::unique_ptr<Command> tokenize_command() { return std::make_unique<TokenizeCommand>(); }

}  // namespace trainer
