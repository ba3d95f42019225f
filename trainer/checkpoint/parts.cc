#include "trainer/checkpoint/parts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "core/json/json.h"

namespace trainer {
namespace {

constexpr int64_t kLengthBytes = sizeof(uint64_t);

int64_t columns_of(const std::vector<int64_t>& shape) { return shape.size() == 2 ? shape[1] : 1; }

int64_t elements_of(const std::vector<int64_t>& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return -1;
  }
  return count;
}

// Returns how many elements of the region's columns lie before element `index` of the whole tensor.
int64_t window_index(const Region& region, int64_t index, int64_t all_columns) {
  return index / all_columns * region.columns +
         std::clamp<int64_t>(index % all_columns - region.column, 0, region.columns);
}

}  // namespace

std::string stored_name(const std::string& kind, const std::string& name) {
  return kind == kWeights ? name : kind + "/" + name;
}

std::string part_file_header(const std::vector<StatePart>& parts) {
  UnorderedJson header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const StatePart& part : parts) {
    const Region& region = part.region;
    const std::string name = stored_name(part.kind, part.name);
    const bool whole = region.count == elements_of(part.shape);
    const std::string key = whole ? name : fmt::format("{}@{},{}", name, region.first, region.column);
    const int64_t end = offset + region.count * kElementBytes;
    header[key] = {{"dtype", "F32"},
                   {"shape", whole ? part.shape : std::vector<int64_t>{region.count}},
                   {"data_offsets", {offset, end}}};
    offset = end;
    if (whole) continue;
    header["__metadata__"][key] = Json{
        {"tensor", name},
        {"shape", part.shape},
        {"first", region.first},
        {"column", region.column},
        {"columns", region.columns}}.dump();
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

void StoredParts::add(const std::filesystem::path& file) {
  folder_ = file.parent_path();
  const auto require = [&](bool condition) {
    if (!condition) throw InputError(fmt::format("{}: it is truncated or damaged", file.string()));
  };
  const std::string_view bytes = files_.emplace_back(file).bytes();
  uint64_t length = 0;
  require(std::ssize(bytes) > kLengthBytes);
  std::memcpy(&length, bytes.data(), kLengthBytes);
  require(length <= bytes.size() - kLengthBytes);
  const std::string_view data = bytes.substr(kLengthBytes + length);

  read_json<UnorderedJson>(bytes.substr(kLengthBytes, length), file, [&](const UnorderedJson& header) {
    const auto places = header.at("__metadata__").get<std::map<std::string, std::string>>();
    for (const auto& [key, entry] : header.items()) {
      if (key == "__metadata__") continue;
      std::string name = key;
      auto shape = entry.at("shape").get<std::vector<int64_t>>();
      Region region{.count = elements_of(shape), .columns = columns_of(shape)};
      if (const auto found = places.find(key); found != places.end()) {
        const Json place = Json::parse(found->second);
        place.at("tensor").get_to(name);
        shape = place.at("shape").get<std::vector<int64_t>>();
        region = {place.at("first"), region.count, place.at("column"), place.at("columns")};
      }
      const int64_t begin = entry.at("data_offsets").at(0);
      require(begin >= 0 && begin <= std::ssize(data) && region.count >= 0 &&
              region.count <= (std::ssize(data) - begin) / kElementBytes);
      require(region.first >= 0 && region.first <= elements_of(shape) && region.column >= 0 &&
              region.columns > 0 && region.column <= columns_of(shape) - region.columns);
      Whole& tensor = tensors_.try_emplace(name, Whole{shape}).first->second;
      require(tensor.shape == shape);
      tensor.parts.push_back({region, data.data() + begin});
    }
  });
}

void StoredParts::read(const std::string& name, const std::vector<int64_t>& shape, int64_t first,
                       std::span<float> values) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    throw InputError(fmt::format("{}: tensor {} is missing", folder_.string(), name));
  }
  if (found->second.shape != shape) {
    throw InputError(fmt::format("{}: tensor {} has shape {}, but the config calls for {}", folder_.string(),
                                 name, found->second.shape, shape));
  }
  const int64_t all_columns = columns_of(shape);
  int64_t filled = 0;
  for (const auto& [region, data] : found->second.parts) {
    int64_t at = std::max(region.first, window_index(region, first, all_columns));
    const int64_t end =
        std::min(region.first + region.count, window_index(region, first + std::ssize(values), all_columns));
    while (at < end) {
      const int64_t count =
          region.columns == all_columns ? end - at : std::min(end - at, region.columns - at % region.columns);
      std::memcpy(&values[region.logical_index(at - region.first, all_columns) - first],
                  data + (at - region.first) * kElementBytes, count * kElementBytes);
      at += count;
      filled += count;
    }
  }
  if (filled != std::ssize(values)) {
    throw InputError(fmt::format("{}: the parts of tensor {} do not make it up", folder_.string(), name));
  }
}

}  // namespace trainer
