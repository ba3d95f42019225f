#include "comm/launch/slurm.h"

#include <utility>

#include "core/text.h"

namespace trainer::slurm {

std::optional<std::string> first_host(std::string_view node_list) {
  std::string host;
  while (true) {
    const size_t open = node_list.find_first_of("[],");
    host += node_list.substr(0, open);
    if (open == std::string_view::npos || node_list[open] == ',') break;
    const size_t close = node_list.find(']', open);
    if (node_list[open] != '[' || close == std::string_view::npos) return std::nullopt;
    const std::string_view ranges = node_list.substr(open + 1, close - open - 1);
    const std::string_view first = ranges.substr(0, ranges.find_first_of("-,"));
    if (!parse_integer(first)) return std::nullopt;
    host += first;  // As text, which keeps the zero padding.
    node_list.remove_prefix(close + 1);
  }
  if (host.empty()) return std::nullopt;
  return host;
}

std::optional<int> tasks_on_node(std::string_view tasks_per_node, int node) {
  int64_t nodes_to_skip = node;
  for (const std::string& entry : split_fields(tasks_per_node, ',')) {
    const size_t mark = entry.find("(x");
    const std::optional<int64_t> tasks = parse_integer(entry.substr(0, mark));
    std::optional<int64_t> nodes = 1;
    if (mark != std::string::npos) {
      if (!entry.ends_with(')')) return std::nullopt;
      nodes = parse_integer(entry.substr(mark + 2, entry.size() - mark - 3));
    }
    if (!tasks || !nodes || *tasks < 1 || *nodes < 1 || !std::in_range<int>(*tasks)) return std::nullopt;
    if (nodes_to_skip < *nodes) return static_cast<int>(*tasks);
    nodes_to_skip -= *nodes;
  }
  return std::nullopt;
}

}  // namespace trainer::slurm
