// A container is a file format that holds records. One thread cuts a file into batches of rows, and any
// thread turns a row into a JSON value.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/immovable.h"
#include "trainer/data/source.h"

namespace trainer {

using Json = nlohmann::ordered_json;

// A batch holds about this many bytes.
inline constexpr size_t kChunkBytes = size_t{256} * 1024;
inline constexpr size_t kMaxRecordBytes = 64 * kMebibyte;

class Rows : public Immovable {
 public:
  virtual size_t size() const = 0;
  // Returns the number of the row's first line in the file, or of the row itself. Both count from 1.
  virtual int64_t place(size_t row) const = 0;
  // A bad row is an InputError that names no place.
  virtual void read(size_t row, Json& out) const = 0;

  // The batch ends in a row past the size limit, whose refusal should not wait for the rest of that row.
  bool is_too_long = false;
};

class RowReader : public Immovable {
 public:
  // Returns null after the last batch. Damage that no later row can be found behind is an InputError.
  virtual std::unique_ptr<Rows> next() = 0;
  // Returns about how many bytes of the file have been read.
  virtual int64_t position() const = 0;
  // Returns how the file is written, such as "CSV with semicolons".
  virtual std::string description() const = 0;
};

// Tells a container which of a table's columns matter. It leaves the others out of its rows.
struct Columns {
  std::function<bool(std::string_view name)> is_read;
  std::function<bool(std::span<const std::string> names)> make_a_record;
  // Returns what is wrong with a table whose columns make no record, and the way out.
  std::function<std::string(std::span<const std::string> names)> why_no_record;
};

// No row at the top of a CSV or TSV file names the columns of a record.
class NoHeaderError : public InputError {
 public:
  using InputError::InputError;
};

struct Container {
  enum class Places : uint8_t { kLines, kRows };

  TokenFormat format = TokenFormat::kDetect;
  std::string name;  // The `format` of a source spells it so.
  std::vector<std::string_view> extensions;
  // Returns whether a file that starts so is of this format, whatever its name. Text formats have no such
  // test.
  bool (*has_magic)(std::string_view start) = nullptr;
  Places places = Places::kLines;
  std::unique_ptr<RowReader> (*open)(const std::string& path, const Columns& columns) = nullptr;
};

// Each of these is defined in its format's file, and listed in containers.cc.
Container jsonl_container();
Container json_array_container();
Container csv_container();
Container tsv_container();
Container parquet_container();
Container arrow_container();

std::span<const Container> containers();
// Returns null for text and for token files.
const Container* container_of(TokenFormat format);

}  // namespace trainer
