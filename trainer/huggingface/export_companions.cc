// Prepares the tokenizer's files and the generation config of an export.
#include <fmt/format.h>

#include <algorithm>

#include "core/json/json.h"
#include "trainer/chat/chat.h"
#include "trainer/chat/template_files.h"
#include "trainer/huggingface/hugging_face.h"
#include "trainer/huggingface/tensors.h"
#include "trainer/tokenizer/companion_settings.h"
#include "trainer/tokenizer/pipeline.h"
#include "trainer/tokenizer/tokenizer_files.h"

namespace trainer {
namespace {

constexpr const char* kTokenizerConfig = "tokenizer_config.json";
constexpr const char* kGenerationConfig = "generation_config.json";

// Calls `edit(settings)` on a file's JSON object, and writes the file only if that changed something.
template <typename Edit>
void edit_file(Companions& files, const char* name, const Edit& edit) {
  UnorderedJson before = files.contains(name) ? parse_json(files.at(name)) : UnorderedJson::object();
  if (!before.is_object()) before = UnorderedJson::object();
  UnorderedJson settings = before;
  edit(settings);
  if (settings != before) files[name] = settings.dump(2) + "\n";
}

// Returns whether the steps are those from which transformers builds a Qwen2Tokenizer.
bool has_steps_of_qwen2(const Pipeline& pipeline) {
  constexpr std::string_view kWords = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                      R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::vector<PreTokenizer>& steps = pipeline.pre_tokenizers;
  return pipeline.normalizers.size() == 1 && pipeline.normalizers[0].kind == Normalizer::Kind::kCompose &&
         pipeline.bpe.byte_level && !pipeline.bpe.ignore_merges && pipeline.bpe.unknown == kNoToken &&
         steps.size() == 2 && steps[0].pattern && steps[0].pattern->source() == kWords &&
         steps[0].matches == PreTokenizer::Matches::kIsolated && !steps[1].pattern &&
         steps[1].prefix == PreTokenizer::Prefix::kNever;
}

// Every class but the generic one builds its family's usual steps, whatever tokenizer.json says.
void follow_tokenizer_json(const Pipeline& pipeline, const ModelSpec& spec, UnorderedJson& settings) {
  if (json_field(settings, "tokenizer_class") != "PreTrainedTokenizerFast") {
    settings["tokenizer_class"] = "PreTrainedTokenizerFast";
    // In transformers 4 the generic class also gives token_type_ids, which `generate` refuses.
    settings.emplace("model_input_names", UnorderedJson::array({"input_ids", "attention_mask"}));
  }
  for (const char* key : {"auto_map", "fix_mistral_regex", "split_special_tokens"}) {
    if (json_field(settings, key) != false) settings.erase(key);
  }
  const auto correct = [&](const char* key, bool value) {
    if (json_field(settings, key).is_boolean()) settings[key] = value;
  };
  correct("add_bos_token", !pipeline.before.empty());
  correct("add_eos_token", !pipeline.after.empty());
  if (pipeline.bpe.byte_level)
    correct("add_prefix_space", pipeline.pre_tokenizers.back().prefix != PreTokenizer::Prefix::kNever);

  // AutoTokenizer gives a qwen2 model Qwen2Tokenizer, whichever class is named. That class adds its own
  // tokens where none is named, and follows tokenizer.json only under trust_remote_code. An export has no
  // code.
  if (spec.arch != "qwen2") return;
  for (const char* key : {"unk_token", "eos_token", "pad_token"}) settings.emplace(key, nullptr);
  if (!has_steps_of_qwen2(pipeline)) settings["trust_remote_code"] = true;
}

// The generic class has no default for the start and end tokens, so they are named.
void name_start_and_end(const Tokenizer& tokenizer, const CompanionSettings& named, const Companions& files,
                        UnorderedJson& settings) {
  const Pipeline& pipeline = tokenizer.pipeline();
  const auto name = [&](const char* key, const UnorderedJson& id) {
    if (!json_field(settings, key).is_null()) return;
    for (const auto& [text, token] : pipeline.added) {
      if (id == token.id) settings[key] = text;
    }
  };
  if (const std::optional<int32_t> end = tokenizer.end_token()) name("eos_token", *end);
  if (named.start_token) return name("bos_token", pipeline.added.at(*named.start_token).id);
  // A template that asks for a start token had none in training, and must render the same in transformers.
  if (TemplateFiles(files, "").mentions("bos_token")) return;
  if (pipeline.before.size() == 1) name("bos_token", pipeline.before[0]);
  if (files.contains(kGenerationConfig))
    name("bos_token", json_field(parse_json(files.at(kGenerationConfig)), "bos_token_id"));
}

Ids stop_tokens_of(const Tokenizer& tokenizer, const Companions& files, const std::string& source,
                   std::vector<std::string>& warnings) {
  Ids stops = tokenizer.stop_tokens();
  try {
    if (const std::optional<int32_t> end = ChatFormat(tokenizer, files, source).end_of_turn()) {
      stops.push_back(*end);
    } else {
      warnings.emplace_back(
          "no single token ends a turn of the chat template, so transformers will not stop after an answer; "
          "train with the template's markers in model.add_tokens");
    }
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): without a template, no turn was trained.
  }
  return stops;
}

void add_stop_tokens(const Ids& stops, UnorderedJson& settings) {
  UnorderedJson ids = UnorderedJson::array();
  // A number iterates as a list of itself.
  for (const UnorderedJson& id : json_field(settings, "eos_token_id")) ids.push_back(id);
  const size_t size_before = ids.size();
  for (const int32_t id : stops) {
    if (std::count(ids.begin(), ids.end(), id) == 0) ids.push_back(id);
  }
  if (ids.size() > size_before) settings["eos_token_id"] = ids.size() == 1 ? ids[0] : ids;
}

}  // namespace

Companions companions_for_export(const StoredModel& model, const std::string& source,
                                 std::vector<std::string>& warnings) {
  Companions files = model.companions;
  if (!model.tokenizer) {
    const std::optional<int64_t>& end = hf_format_of(model.spec).usual_end_token;
    if (end && model.spec.vocab_size > *end)
      files.emplace(kGenerationConfig, to_text({{"bos_token_id", *end}, {"eos_token_id", *end}}));
    return files;
  }
  if (model.tokenizer == "bytes") files["tokenizer.json"] = byte_level_json();
  files.emplace(kTokenizerConfig, plain_tokenizer_config());
  std::optional<Tokenizer> tokenizer;
  try {
    tokenizer = Tokenizer::open("tokenizer.json", files, source);
  } catch (const InputError& error) {
    // Such a model was trained on token files, and transformers may still read its tokenizer.
    if (model.step && !files.contains(kGenerationConfig))
      warnings.push_back(fmt::format("the export names no stop token: {}", error.what()));
    return files;
  }

  const Pipeline& pipeline = tokenizer->pipeline();
  const CompanionSettings named(files, source);
  // Programs that read only tokenizer.json then have every token too.
  if (pipeline.listed_digest) files["tokenizer.json"] = with_added_tokens(files["tokenizer.json"], pipeline);
  edit_file(files, kTokenizerConfig, [&](UnorderedJson& settings) {
    follow_tokenizer_json(pipeline, model.spec, settings);
    name_start_and_end(*tokenizer, named, files, settings);
    if (files.contains("chat_template.jinja")) settings.erase("chat_template");
  });
  // A model that was only converted stops where it did before.
  if (!model.step) return files;
  Ids stops = stop_tokens_of(*tokenizer, files, source, warnings);
  std::erase_if(stops, [&](int32_t id) { return id >= model.spec.vocab_size; });
  edit_file(files, kGenerationConfig, [&](UnorderedJson& settings) { add_stop_tokens(stops, settings); });
  return files;
}

}  // namespace trainer
