// The one table of a model's settings. The `model` keys, their resolution against model.from, the manifest's
// JSON and the refusal of what an export cannot express all follow from it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace trainer {

struct ModelSpec;

// An enum is held as its name.
using SettingValue = std::variant<bool, int64_t, double, std::string>;

std::string to_string(const SettingValue& value);

// The names of the enums' values, in their order.
inline constexpr std::array<std::string_view, 3> kActivationNames = {"gelu", "relu2", "swiglu"};
inline constexpr std::array<std::string_view, 3> kRopeTypeNames = {"default", "linear", "llama3"};

inline constexpr int64_t kMostLayers = 4096;
inline constexpr int64_t kLargestModelSize = int64_t{1} << 24;

// The member of a ModelSpec that a setting stands for, with its type and its range.
struct SpecField {
  enum class Type : uint8_t { kFlag, kSize, kPositive, kNonNegative, kChoice };

  Type type = Type::kFlag;
  int64_t most = 0;                  // The largest value of a kSize.
  std::vector<std::string> choices;  // The values of a kChoice.
  // It returns nothing for an optional member that is empty.
  std::function<std::optional<SettingValue>(const ModelSpec&)> get;
  // It returns false, and changes nothing, for a name that the member's enum lacks.
  std::function<bool(ModelSpec&, const SettingValue&)> set;
  std::function<const void*(const ModelSpec&)> address;
};

struct ModelSetting {
  // Whether the config may give another value than the model of model.from has.
  enum class Departs : uint8_t { kNever, kWithRotaryPositions };
  // Whether a run's saved config shows the setting at its default too. A new setting must not, since it
  // would then differ from the null in the configs of older runs, and those could not be resumed.
  enum class Shown : uint8_t { kUnlessDefault, kAlways };

  std::string key;  // This follows "model." in a config.
  SpecField field;
  const char* help = "";
  const char* stored_as = nullptr;  // The name in a manifest, where that is not the key.
  bool required = false;            // Whether a model from scratch must be given it.
  // The default of an optional member or of a size, where the family's `defaults` leave it empty or 0.
  SettingValue (*derive)(const ModelSpec&) = nullptr;
  Departs departs = Departs::kNever;
  Shown shown = Shown::kUnlessDefault;
  // Where the setting has no meaning, this completes "has no meaning ...". Elsewhere it returns "".
  std::string (*meaningless)(const ModelSpec&) = nullptr;

  std::string config_key() const { return "model." + key; }
  std::string stored_name() const { return stored_as != nullptr ? stored_as : key; }
  // The value in effect, which for an empty optional member is the derived one.
  SettingValue value_in(const ModelSpec& spec) const;
};

// In the order of the config's keys.
const std::vector<ModelSetting>& model_settings();

}  // namespace trainer
