#include "trainer/data/chunks.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "core/utf8.h"
#include "trainer/tokenizer/encoder.h"

namespace trainer {
namespace {

constexpr size_t kChunkBytes = 256 * 1024;

void encode_text(std::string_view text, Encoder& encoder, EncodedChunk& out) {
  if (!encoder.tokenizer().is_bytes()) {
    if (out.chunk.is_first) text = without_byte_order_mark(text);
    if (const size_t bad = find_invalid_utf8(text); bad != std::string_view::npos) {
      out.entries.push_back({.line = std::ranges::count(text.substr(0, bad), '\n'),
                             .problem = fmt::format("byte 0x{:02X} is not UTF-8; save the file as UTF-8",
                                                    static_cast<uint8_t>(text[bad]))});
      return;
    }
  }
  out.lines = std::ranges::count(text, '\n');
  if (out.chunk.is_first) encoder.begin_text(out.tokens.ids);
  encoder.append(text, out.tokens.ids, !out.chunk.is_first);
  if (out.chunk.is_last) encoder.end_document(out.tokens.ids);
  out.entries.push_back({.end = out.tokens.ids.size()});
}

void encode_lines(std::string_view text, const RecordOptions& options, Encoder& encoder, EncodedChunk& out) {
  for (; !text.empty(); ++out.lines) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    line = without_byte_order_mark(line);
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    EncodedChunk::Entry& entry = out.entries.emplace_back(EncodedChunk::Entry{.line = out.lines});
    try {
      entry.kind = encode_record(line, options, encoder, out.tokens);
    } catch (const InputError& error) {
      entry.problem = error.what();
      entry.may_skip = dynamic_cast<const SettingsError*>(&error) == nullptr;
    }
    entry.end = out.tokens.ids.size();
    if (!entry.problem.empty() && !options.skip_bad) return;
  }
}

}  // namespace

void ChunkReader::drop_rest_of_line() {
  bool more = true;
  while (more && rest_.find('\n') == std::string::npos) more = stream_.append_to(rest_.erase(), kChunkBytes);
  rest_.erase(0, std::min(rest_.find('\n'), rest_.size() - 1) + 1);
}

std::optional<Chunk> ChunkReader::next() {
  if (ended_) return std::nullopt;
  const bool is_jsonl = file_.format == TokenFormat::kJsonl;
  if (std::exchange(in_long_line_, false)) drop_rest_of_line();
  Chunk chunk{.file = &file_, .is_first = !std::exchange(started_, true)};
  size_t cut = 0;
  while (cut == 0 && !ended_ && !chunk.too_long) {
    // Doubling keeps the searches linear.
    const size_t wanted = std::min(std::max(kChunkBytes, rest_.size()), kMaxLineBytes + 1 - rest_.size());
    ended_ = !stream_.append_to(rest_, wanted);
    if (ended_) {
      cut = rest_.size();
    } else {
      cut = is_jsonl ? rest_.rfind('\n') + 1 : encoder_.find_cut(rest_);
      chunk.too_long = cut == 0 && rest_.size() > kMaxLineBytes;
    }
  }
  if (chunk.too_long) {
    in_long_line_ = is_jsonl;
    ended_ = !is_jsonl;
    rest_ = {};
  }
  chunk.is_last = ended_;
  chunk.text = std::exchange(rest_, rest_.substr(cut));
  chunk.text.resize(cut);
  chunk.stored_bytes = stream_.position() - std::exchange(reported_bytes_, stream_.position());
  return chunk;
}

EncodedChunk encode_chunk(Chunk chunk, const RecordOptions& options, Encoder& encoder) {
  const std::string text = std::exchange(chunk.text, {});
  EncodedChunk out{.chunk = std::move(chunk)};
  const bool is_jsonl = out.chunk.file->format == TokenFormat::kJsonl;
  if (out.chunk.too_long) {
    const char* problem =
        is_jsonl ? "the line is over {} long, which is the limit; split it into several records"
                 : "the text has no break between words for {}, which is the limit; add line breaks";
    out.entries.push_back(
        {.problem = fmt::format(fmt::runtime(problem), byte_size(kMaxLineBytes)), .may_skip = is_jsonl});
    out.lines = 1;
  } else if (is_jsonl) {
    encode_lines(text, options, encoder, out);
  } else {
    encode_text(text, encoder, out);
  }
  return out;
}

}  // namespace trainer
