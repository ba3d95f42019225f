#include "trainer/cli/on_ranks.h"

#include <fmt/format.h>

#include "comm/launcher.h"
#include "core/hash.h"
#include "trainer/config/parse.h"
#include "trainer/config/yaml.h"
#include "trainer/run/fail_job.h"
#include "trainer/run/hardware.h"

namespace trainer {
namespace {

// Every rank must have been given the same text, and all see the leader's environment variables.
Config agree_on_config(Job& job, const Node& layers, bool trains) {
  const std::vector<std::string> hashes = job.all_gather(hash_text(hash_of(to_yaml(layers))));
  for (size_t rank = 1; rank < hashes.size(); ++rank) {
    if (hashes[rank] != hashes[0]) {
      throw InputError(fmt::format(
          "rank {} has another config than rank 0; give every rank the same files and overrides", rank));
    }
  }
  return parse_config(
      layers,
      [&](const std::string& name) -> std::optional<std::string> {
        const std::optional<std::string> value = process_environment(name);
        const std::string shared = job.broadcast(value ? "=" + *value : "");
        return shared.empty() ? std::nullopt : std::optional(shared.substr(1));
      },
      trains);
}

}  // namespace

void OnRanks::add_options(Usage& usage) { usage.config(config, overrides); }

int OnRanks::run(const Arguments& arguments, const std::function<void(Job&, const Config&)>& body) const {
  const std::optional<Launch> launch = detect_launch();
  std::optional<Config> own_config;
  if (!launch) {
    own_config = parse_config(load_layers(config, overrides), process_environment, trains);
    if (const int count = processes_to_start(own_config->trainer); count > 1)
      return launch_ranks(count, arguments);
  }
  Job job(launch.value_or(Launch{}));
  or_fail_job(job, [&] {
    body(job, own_config ? *own_config : agree_on_config(job, load_layers(config, overrides), trains));
    job.finish();
  });
  return 0;
}

}  // namespace trainer
