#include "trainer/speech/sample_list.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <memory>

#include "core/error.h"
#include "core/utf8.h"
#include "trainer/speech/field_file.h"
#include "trainer/speech/nemo_manifest.h"

namespace trainer {
namespace {

// Returns the fault, if any.
std::string read_fields(LineFields fields, const std::filesystem::path& folder, Utterance& utterance) {
  constexpr std::string_view kForm = "a line is an id, an audio path, a duration in ms and the words";
  if (fields.size() < 3) return fmt::format("has only {} of 3 fields; {}", fields.size(), kForm);
  utterance.audio = (folder / fields[1]).string();
  const char* end = fields[2].data() + fields[2].size();
  double& listed_ms = utterance.listed_ms.emplace();
  const auto parsed = std::from_chars(std::to_address(fields[2].begin()), end, listed_ms);
  if (parsed.ec != std::errc{} || parsed.ptr != end || !std::isfinite(listed_ms) || listed_ms < 0) {
    return fmt::format("{} is not a duration; {}", excerpt(fields[2]), kForm);
  }
  utterance.transcript = fmt::format("{}", fmt::join(fields.subspan(3), " "));
  if (find_invalid_utf8(utterance.transcript) != std::string_view::npos) {
    return "the transcript is not valid UTF-8; save the list as UTF-8";
  }
  return "";
}

}  // namespace

std::string Utterance::name() const {
  return list ? fmt::format("{}:{}{}{}", *list, line, id.empty() ? "" : ": sample ", id) : id;
}

std::vector<Utterance> read_list(const std::string& path) {
  const auto list = std::make_shared<const std::string>(path);
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::vector<Utterance> utterances;
  bool is_manifest = false;
  for_each_line(path, [&](int64_t line, LineFields fields) {
    const std::string_view whole(fields.front().begin(), fields.back().end());
    if (utterances.empty()) is_manifest = starts_manifest(whole);
    if (is_manifest && utterances.empty() && (whole.front() == '[' || whole == "{")) {
      throw InputError(
          fmt::format("{0}:{1}: a NeMo manifest has one whole JSON object on each line; convert "
                      "it, as with: jq -c '{2}' {0}",
                      path, line, whole == "{" ? "." : ".[]"));
    }
    if (is_manifest) {
      utterances.push_back({.list = list, .line = line});
      return read_manifest_line(whole, folder, utterances.back());
    }
    std::string id(fields[0]);
    utterances.push_back({.list = list, .line = line, .id = take_valid_utf8(id, /*to_the_end=*/true)});
    utterances.back().fault = read_fields(fields, folder, utterances.back());
  });
  return utterances;
}

}  // namespace trainer
