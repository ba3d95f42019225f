#include "trainer/cli/show_sample.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/json/escape.h"
#include "trainer/metrics/console.h"

namespace trainer {

void show_text(const TextSample& sample, const std::optional<Tokenizer>& tokenizer) {
  std::optional<StreamDecoder> decoder;
  if (tokenizer) decoder.emplace(*tokenizer);
  const auto starts_document = [&](size_t place) {
    return std::ranges::binary_search(sample.starts, static_cast<int32_t>(place));
  };
  for (size_t first = 0, end = 1; first < sample.ids.size(); first = end++) {
    while (end < sample.ids.size() && sample.scored[end] == sample.scored[first] && !starts_document(end))
      ++end;
    const auto ids = std::span(sample.ids).subspan(first, end - first);
    std::string text;
    if (decoder) {
      for (const int32_t id : ids) text += decoder->push(id);
      if (end == sample.ids.size()) text += decoder->finish();
    }
    if (starts_document(first)) say("  next document");
    say(fmt::format("  {:<9}{}", sample.scored[first] != 0 ? "scored" : "unscored",
                    decoder ? json_string(text) : fmt::format("{}", fmt::join(ids, " "))));
  }
}

}  // namespace trainer
