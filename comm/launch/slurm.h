// Reads the compressed lists in which Slurm describes a job step.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace trainer::slurm {

// "n[01-04,07],m2" gives "n01". Nothing if the list is malformed.
std::optional<std::string> first_host(std::string_view node_list);

// Entry `node` of a list such as "2(x3),1". Nothing if the list is malformed or too short.
std::optional<int> tasks_on_node(std::string_view tasks_per_node, int node);

}  // namespace trainer::slurm
