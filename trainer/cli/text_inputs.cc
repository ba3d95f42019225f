#include "trainer/cli/text_inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "trainer/tasks/hub_inputs.h"
#include "trainer/tasks/text_files.h"

namespace trainer {

void TextInputs::add_options(Usage& usage) {
  usage.list("FILE", paths, "Text or records, also gzip or zstd; a path, a folder or a glob").required = true;
  static const std::string kFormats = describe_formats(text_formats());
  usage.value("--format", format, types::spelt<TokenFormat>(kFormats, text_formats()), kFormats.c_str());
  usage.text("--text-key", text_key, "The field of a record that holds its text; by default text");
  usage.flag("--skip-bad-records", skip_bad, "Skip and count bad records");
  usage.value("--threads", threads, types::maybe(types::integer(1, 1024)),
              "By default one for each processor");
}

std::vector<InputFile> TextInputs::files(const char* advice,
                                         const std::vector<std::filesystem::path>& avoided) const {
  std::vector<InputFile> all;
  for (const std::string& path : paths) {
    FoundFiles found = find_files({fetch_data_files(path), format},
                                  {.avoided = avoided, .text_key = text_key.empty() ? "text" : text_key});
    std::ranges::for_each(found.notes, tell_progress);
    std::ranges::move(found.files, std::back_inserter(all));
  }
  for (InputFile& file : all) {
    if (!text_key.empty()) file.fields = {{"text", text_key}};
    if (!file.needs_tokenizer())
      throw InputError(fmt::format("{}: it holds tokens already; {}", file.path, advice));
  }
  return all;
}

}  // namespace trainer
