// The table of containers.
#include <algorithm>
#include <array>

#include "trainer/data/containers/container.h"

namespace trainer {

std::span<const Container> containers() {
  static const std::array kAll = {jsonl_container(), json_array_container(), csv_container(),
                                  tsv_container(),   parquet_container(),    arrow_container()};
  return kAll;
}

const Container* container_of(TokenFormat format) {
  const auto found = std::ranges::find(containers(), format, &Container::format);
  return found == containers().end() ? nullptr : &*found;
}

}  // namespace trainer
