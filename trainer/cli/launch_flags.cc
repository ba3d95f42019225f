#include "trainer/cli/launch_flags.h"

#include <fmt/format.h>

namespace trainer {
namespace {

constexpr int64_t kLastPort = 65535;
constexpr int64_t kMostRestarts = 1'000'000;

std::optional<int64_t> port_from_environment() {
  const std::string text = process_environment("MASTER_PORT").value_or("");
  if (text.empty()) return std::nullopt;
  const std::optional<int64_t> port = types::integer(1, kLastPort).read(Node::scalar(text));
  if (!port)
    throw InputError(fmt::format("MASTER_PORT=\"{}\" is no port; unset it, or give --master-port", text));
  return port;
}

}  // namespace

void LaunchFlags::add_options(Usage& usage) {
  usage.value("--nnodes", nodes, types::integer(1, kMostRanks), "Hosts in the job; run this command on each");
  usage.value("--node-rank", node_rank, types::maybe(types::integer(0, kMostRanks)),
              "This host's number, from 0");
  usage.text("--master-addr", master_address, "Name or address of host 0; by default MASTER_ADDR");
  usage.value("--master-port", master_port, types::maybe(types::integer(1, kLastPort)),
              "A free port on host 0; by default MASTER_PORT, or 29500");
  usage.value("--max-restarts", max_restarts, types::integer(0, kMostRestarts),
              "Times to start a failed job again, from its checkpoint");
}

bool LaunchFlags::need_launcher(const std::optional<Launch>& outer) const {
  if (outer && outer->self_launched()) return false;  // The ranks get the launcher's own arguments.
  if (node_rank >= nodes) {
    throw InputError(fmt::format("--node-rank {} needs --nnodes above it, not {}; hosts count from 0",
                                 node_rank.value_or(0), nodes));
  }
  if (nodes == 1 && max_restarts == 0) return false;
  if (outer && (outer->local_size != 1 || outer->world_size != nodes)) {
    throw InputError(
        fmt::format("--nnodes and --max-restarts are for the built-in launcher, but {0} has started {1} "
                    "ranks; leave them "
                    "out, or have {0} start one process on each of --nnodes hosts",
                    outer->launcher, outer->world_size));
  }
  return true;
}

LaunchOptions LaunchFlags::resolve(const std::optional<Launch>& outer) const {
  LaunchOptions options{.nodes = static_cast<int>(nodes), .max_restarts = static_cast<int>(max_restarts)};
  if (nodes == 1) return options;
  if (!node_rank && !outer) {
    throw InputError(
        fmt::format("--nnodes {} needs --node-rank: 0 on the host that --master-addr names, up to {} on "
                    "the others",
                    nodes, nodes - 1));
  }
  options.node_rank = node_rank ? static_cast<int>(*node_rank) : outer->rank;
  if (!master_address.empty()) {
    options.master_address = master_address;
  } else {
    options.master_address = outer ? outer->rendezvous.host : process_environment("MASTER_ADDR").value_or("");
  }
  if (options.master_address.empty()) {
    throw InputError(fmt::format("--nnodes {} needs --master-addr: the name or address of host 0", nodes));
  }
  if (const std::optional<int64_t> port = master_port ? master_port : port_from_environment()) {
    options.master_port = static_cast<int>(*port);
  } else if (outer) {
    options.master_port = outer->rendezvous.port;
  }
  return options;
}

}  // namespace trainer
