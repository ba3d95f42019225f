#include "trainer/tokenizer/pipeline.h"

#include <fmt/format.h>

#include "core/error.h"
#include "core/json/json.h"
#include "core/utf8.h"
#include "trainer/tokenizer/unicode.h"
#include "trainer/tokenizer/vocabulary.h"

namespace trainer {
namespace {

// The ByteLevel pre-tokenizer implies this pattern, which is not in the file.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr size_t kMaxSteps = 16;
constexpr size_t kMaxGrowth = 64;
constexpr size_t kMaxFramingTokens = 256;

[[noreturn]] void unsupported(const std::string& what) {
  throw InputError(fmt::format(
      "{} is not supported; the kinds that are: byte-level BPE (GPT-2, SmolLM2, Llama 3, "
      "Qwen) and byte-fallback BPE (Llama 2, Mistral, Gemma). Token files made elsewhere need no tokenizer",
      what));
}

// Calls `read(type, step)` for a stage's one step, or for each of a Sequence.
void for_each_step(const UnorderedJson& stage, const char* stage_name, const char* list_name,
                   const std::function<bool(const std::string&, const UnorderedJson&)>& read) {
  if (stage.is_null()) return;
  if (!json_field(stage, "type").is_string()) throw InputError(fmt::format("{} has no type", stage_name));
  const std::string& type = string_field(stage, "type");
  if (type == "Sequence") {
    for (const UnorderedJson& step : list_field(stage, list_name))
      for_each_step(step, stage_name, list_name, read);
  } else if (!read(type, stage)) {
    unsupported(fmt::format("{} {}", stage_name, excerpt(type)));
  }
}

bool read_normalizer(const std::string& type, const UnorderedJson& step, Pipeline& pipeline) {
  Normalizer normalizer;
  if (type == "Prepend") {
    normalizer = {Normalizer::Kind::kPrepend, "", string_field(step, "prepend")};
  } else if (type == "Replace") {
    const UnorderedJson& from = json_field(json_field(step, "pattern"), "String");
    if (!from.is_string() || from.get<std::string>().empty())
      unsupported("normalizer \"Replace\" of anything but a plain string");
    normalizer = {Normalizer::Kind::kReplace, from.get<std::string>(), string_field(step, "content")};
  } else if (type != "NFC") {
    return false;
  }
  pipeline.normalizers.push_back(std::move(normalizer));
  return true;
}

// Each normalizer works on what the one before it gave, so their growth multiplies.
void check_growth(const std::vector<Normalizer>& normalizers) {
  size_t growth = 1;  // One byte can have become at most this many.
  for (const Normalizer& step : normalizers) {
    if (step.kind == Normalizer::Kind::kPrepend) growth += step.to.size();
    if (step.kind == Normalizer::Kind::kReplace && step.to.size() > step.from.size()) {
      growth *= (step.to.size() + step.from.size() - 1) / step.from.size();
    }
    if (growth > kMaxGrowth) {
      throw InputError(
          fmt::format("normalizer can make a text over {} times as long, which is the limit", kMaxGrowth));
    }
  }
}

PreTokenizer read_split(const UnorderedJson& step) {
  using enum PreTokenizer::Matches;
  const std::map<std::string, PreTokenizer::Matches> behaviors = {{"Isolated", kIsolated},
                                                                  {"Removed", kRemoved},
                                                                  {"MergedWithPrevious", kMergedWithPrevious},
                                                                  {"MergedWithNext", kMergedWithNext},
                                                                  {"Contiguous", kContiguous}};
  const std::string& behavior = string_field(step, "behavior");
  if (!behaviors.contains(behavior))
    unsupported(fmt::format("pre_tokenizer \"Split\" with behavior {}", excerpt(behavior)));
  const UnorderedJson& pattern = json_field(step, "pattern");
  const bool literal = pattern.contains("String");
  return {.pattern = Pattern(string_field(pattern, literal ? "String" : "Regex"), literal),
          .matches = behaviors.at(behavior),
          .inverted = bool_field(step, "invert", false)};
}

PreTokenizer read_metaspace(const UnorderedJson& step) {
  PreTokenizer result{.space = string_field(step, "replacement")};
  if (result.space != "\u2581")
    unsupported("pre_tokenizer \"Metaspace\" with replacement " + excerpt(result.space));
  const UnorderedJson& scheme = json_field(step, "prepend_scheme");
  if (scheme != "never" && bool_field(step, "add_prefix_space", true)) {
    result.prefix = scheme == "first" ? PreTokenizer::Prefix::kFirst : PreTokenizer::Prefix::kAlways;
  }
  if (bool_field(step, "split", true)) result.pattern.emplace("\u2581[^\u2581]*");
  return result;
}

bool read_pre_tokenizer(const std::string& type, const UnorderedJson& step, Pipeline& pipeline) {
  // Later steps would see the characters that stand for the bytes.
  if (pipeline.bpe.byte_level)
    unsupported(fmt::format("pre_tokenizer {} after \"ByteLevel\"", excerpt(type)));
  PreTokenizer result;
  if (type == "ByteLevel") {
    pipeline.bpe.byte_level = true;
    if (bool_field(step, "add_prefix_space", true)) result.prefix = PreTokenizer::Prefix::kAlways;
    if (bool_field(step, "use_regex", true)) result.pattern.emplace(kGpt2Words);
  } else if (type == "Digits") {
    result.pattern.emplace(bool_field(step, "individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
  } else if (type == "Split") {
    result = read_split(step);
  } else if (type == "Metaspace") {
    result = read_metaspace(step);
  } else {
    return false;
  }
  pipeline.pre_tokenizers.push_back(std::move(result));
  return true;
}

bool read_post_processor(const std::string& type, const UnorderedJson& step, Pipeline& pipeline) {
  if (type != "TemplateProcessing") return type == "ByteLevel";  // ByteLevel only adjusts offsets.
  std::array<std::vector<int32_t>, 2> sides;
  size_t texts = 0;
  for (const UnorderedJson& item : list_field(step, "single")) {
    if (item.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string& name = string_field(json_field(item, "SpecialToken"), "id");
    const UnorderedJson::array_t& ids =
        list_field(json_field(json_field(step, "special_tokens"), name.c_str()), "ids");
    if (ids.empty()) throw InputError(fmt::format("post_processor gives {} no id", excerpt(name)));
    for (const UnorderedJson& id : ids) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() >= pipeline.texts.size()) {
        throw InputError(fmt::format("post_processor gives {} an id outside the vocabulary", excerpt(name)));
      }
      sides.at(texts == 0 ? 0 : 1).push_back(id.get<int32_t>());
    }
    if (sides[0].size() + sides[1].size() > kMaxFramingTokens) {
      throw InputError(
          fmt::format("post_processor adds over {} tokens to a text, which is the limit", kMaxFramingTokens));
    }
  }
  if (texts != 1) unsupported("a post_processor that does not hold the text once");
  pipeline.before.insert(pipeline.before.begin(), sides[0].begin(), sides[0].end());
  pipeline.after.insert(pipeline.after.end(), sides[1].begin(), sides[1].end());
  return true;
}

bool read_decoder(const std::string& type, const UnorderedJson& step, Pipeline& pipeline) {
  if (type == "Strip")
    pipeline.drops_first_space = json_field(step, "content") == " " && json_field(step, "start") == 1;
  if (type == "Metaspace") pipeline.drops_first_space = json_field(step, "prepend_scheme") != "never";
  return type == "Strip" || type == "Metaspace" || type == "ByteLevel" || type == "Replace" ||
         type == "ByteFallback" || type == "Fuse";
}

void check_model(const UnorderedJson& model) {
  if (!model.is_object()) throw InputError("it has no \"model\"; expected a file of the tokenizers library");
  // The oldest files name no type.
  if (!json_field(model, "type").is_null() && json_field(model, "type") != "BPE") {
    unsupported("model " + excerpt(string_field(model, "type")));
  }
  if (!json_field(model, "merges").is_array()) {
    if (model.contains("type")) throw InputError("model.merges must be a list");
    unsupported(json_field(model, "vocab").is_array() ? "model \"Unigram\""
                                                      : "model \"WordPiece\" or \"WordLevel\"");
  }
  for (const char* name : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const auto& value = json_field(model, name);
        !value.is_null() && !(value.is_string() && value.get<std::string>().empty()))
      unsupported(fmt::format("model.{}", name));
  }
  if (!json_field(model, "dropout").is_null() && json_field(model, "dropout") != 0)
    unsupported("model.dropout");
}

}  // namespace

void Normalizer::apply(std::string_view text, bool continues, std::string& out,
                       std::vector<int32_t>& scratch) const {
  if (kind == Kind::kCompose) return append_composed(text, out, scratch);
  if (kind == Kind::kReplace) return append_replaced(text, from, to, out);
  if (!text.empty() && !continues) out += to;
  out += text;
}

Pipeline read_pipeline(std::string_view json, std::span<const ListedToken> listed) {
  BpeLists lists;
  const UnorderedJson root = parse_tokenizer_json(json, lists);
  const UnorderedJson& model = json_field(root, "model");
  check_model(model);

  Pipeline pipeline;
  const auto read_stage = [&](const char* name, const char* list_name, const auto& read) {
    size_t steps = 0;
    for_each_step(
        json_field(root, name), name, list_name, [&](const std::string& type, const UnorderedJson& step) {
          if (++steps > kMaxSteps)
            throw InputError(fmt::format("{} has over {} steps, which is the limit", name, kMaxSteps));
          return read(type, step, pipeline);
        });
  };
  pipeline.bpe.byte_level = false;
  pipeline.bpe.ignore_merges = bool_field(model, "ignore_merges", false);
  read_stage("normalizer", "normalizers", read_normalizer);
  check_growth(pipeline.normalizers);
  read_stage("pre_tokenizer", "pretokenizers", read_pre_tokenizer);
  if (!pipeline.bpe.byte_level && !bool_field(model, "byte_fallback", false)) {
    unsupported("BPE with neither a \"ByteLevel\" pre_tokenizer nor model.byte_fallback");
  }
  read_vocabulary(root, lists, listed, pipeline);
  read_stage("post_processor", "processors", read_post_processor);
  read_stage("decoder", "decoders", read_decoder);
  return pipeline;
}

}  // namespace trainer
