#include "comm/launch/launcher.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <sstream>

#include "core/error.h"
#include "core/file.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;
using Kind = RendezvousPoint::Kind;

// Later assignments win, and NAME= unsets.
std::optional<Launch> detect(const std::vector<std::string>& layers) {
  std::map<std::string, std::string> variables;
  for (const std::string& layer : layers) {
    std::istringstream words(layer);
    for (std::string word; words >> word;)
      variables[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  return detect_launch([&](const std::string& name) {
    return variables[name].empty() ? std::nullopt : std::optional(variables[name]);
  });
}

Launch launch_of(const std::vector<std::string>& layers) { return detect(layers).value_or(Launch()); }

std::string ranks_of(const std::vector<std::string>& layers) {
  const Launch launch = launch_of(layers);
  std::ostringstream text;
  text << launch.launcher << ' ' << launch.rank << '/' << launch.world_size << ' ' << launch.local_rank << '/'
       << launch.local_size;
  return text.str();
}

constexpr const char* kBatchScript =
    "SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_NTASKS=7 SLURM_LOCALID=0 SLURM_NODEID=0";
constexpr const char* kSrun =
    "SLURM_JOB_ID=77 SLURM_STEP_ID=2 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=7 SLURM_LOCALID=1 SLURM_NODEID=2 "
    "SLURM_STEP_TASKS_PER_NODE=2(x3),1 SLURM_STEP_NODELIST=n[01-03],m2";
constexpr const char* kOpenMpi =
    "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=3 "
    "PMIX_NAMESPACE=prterun-a-1@1";
constexpr const char* kHydra = "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=3 MPI_LOCALNRANKS=4";
constexpr const char* kTorchrun =
    "RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 LOCAL_WORLD_SIZE=8 MASTER_ADDR=head MASTER_PORT=29500 "
    "TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=0 TORCHELASTIC_USE_AGENT_STORE=True";
constexpr const char* kSelf =
    "TRAINER_RANK=1 TRAINER_RANKS=2 TRAINER_PORT=40000 TRAINER_JOB_ID=ab "
    "TRAINER_LOCAL_RANK=1 TRAINER_LOCAL_RANKS=2 TRAINER_HOST=127.0.0.1 TRAINER_PHASES=9";

TEST_CASE("the innermost launcher's variables are used whole") {
  CHECK(ranks_of({kSrun}) == "srun 5/7 1/2");
  CHECK(ranks_of({kSrun, "SLURM_NODEID=3 SLURM_PROCID=6 SLURM_LOCALID=0"}) == "srun 6/7 0/1");
  CHECK(ranks_of({kSrun, "PMI_RANK=5 PMI_SIZE=7"}) == "srun 5/7 1/2");
  CHECK(ranks_of({kSrun, "WORLD_SIZE=99 RANK=0 MASTER_ADDR=old"}) == "srun 5/7 1/2");
  CHECK(ranks_of({kSrun, kOpenMpi}) == "mpirun 2/3 2/3");
  CHECK(ranks_of({kSrun, kHydra}) == "mpirun 3/4 3/4");
  CHECK(ranks_of({kSrun, kTorchrun}) == "torchrun 9/16 1/8");
  CHECK(ranks_of({kSrun, kOpenMpi, kTorchrun}) == "torchrun 9/16 1/8");
  CHECK(ranks_of({kSrun, kTorchrun, kSelf}) == "trainer 1/2 1/2");
}

TEST_CASE("a plain start inside an allocation has no launcher") {
  CHECK_FALSE(detect({}));
  CHECK_FALSE(detect({kBatchScript}));
  CHECK_FALSE(detect({kBatchScript, "MASTER_ADDR=head MASTER_PORT=1 WORLD_SIZE=7"}));
  CHECK_FALSE(detect({kSrun, "SLURM_STEP_ID=4294967290"}));
  CHECK_FALSE(detect({kSrun, "SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=5 PMI_RANK=0"}));
}

TEST_CASE("incomplete or malformed variables are named") {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{kTorchrun, "LOCAL_RANK="}, "torchrun's variables, but not LOCAL_RANK"},
      {{kTorchrun, "MASTER_ADDR="}, "but not MASTER_ADDR"},
      {{kSrun, kTorchrun, "WORLD_SIZE="}, "but not WORLD_SIZE"},
      {{"RANK=1 WORLD_SIZE=2"}, "but not LOCAL_WORLD_SIZE"},
      {{"PMI_RANK=1 PMI_SIZE=2"}, "but not MPI_LOCALNRANKS"},
      {{kTorchrun, "RANK=16"}, "RANK=\"16\" is not a whole number from 0 to 15"},
      {{kTorchrun, "RANK=1x"}, "RANK=\"1x\""},
      {{kTorchrun, "MASTER_PORT=65536"}, "MASTER_PORT=\"65536\""},
      {{kOpenMpi, "OMPI_COMM_WORLD_SIZE=0"}, "OMPI_COMM_WORLD_SIZE=\"0\""},
      {{kOpenMpi, "OMPI_COMM_WORLD_LOCAL_SIZE=4"}, "from 1 to 3"},
      {{kOpenMpi, "OMPI_COMM_WORLD_SIZE=6"}, "-x MASTER_ADDR=HOST"},
      {{kHydra, "PMI_SIZE=8"}, "-genv MASTER_ADDR HOST"},
      {{kHydra, "PMI_SIZE= PMI_RANK= PMI_PORT=a:1 PMI_ID=3"}, "-pmi-port"},
      {{kSrun, "SLURM_NODEID=4"}, "covers node 4"},
      {{kSrun, "SLURM_STEP_TASKS_PER_NODE=2(x3"}, "SLURM_STEP_TASKS_PER_NODE=\"2(x3\""},
      {{kSrun, "SLURM_STEP_NODELIST=n[01"}, "SLURM_STEP_NODELIST=\"n[01\" is not a list of hosts"},
  };
  for (const auto& [layers, message] : cases) {
    CHECK_THROWS_AS(detect(layers), InputError);
    CHECK_THROWS_WITH(detect(layers), ContainsSubstring(message));
  }
}

TEST_CASE("srun's rank 0 is on the first host of the step") {
  const std::map<std::string, std::string> first_hosts = {{"n[01-04,07],m2", "n01"},
                                                          {"m2,n[1-3]", "m2"},
                                                          {"gpu-[007,009]", "gpu-007"},
                                                          {"r[2-3]n[08-09].ib", "r2n08.ib"}};
  for (const auto& [list, host] : first_hosts) {
    CHECK(launch_of({kSrun, "MASTER_ADDR=old SLURM_STEP_NODELIST=" + list}).rendezvous.host == host);
  }
}

TEST_CASE("a step's ranks derive one port, and other steps another") {
  const int port = launch_of({kSrun}).rendezvous.port;
  CHECK((port >= 1024 && port < 32768));
  CHECK(launch_of({kSrun, "SLURM_PROCID=0 SLURM_NODEID=0 SLURM_LOCALID=0"}).rendezvous.port == port);
  CHECK(launch_of({kSrun, "SLURM_STEP_ID=3"}).rendezvous.port != port);
  CHECK(launch_of({kSrun, "SLURM_JOB_ID=78"}).rendezvous.port != port);
  CHECK(launch_of({kSrun, "MASTER_PORT=1234"}).rendezvous.port == 1234);
}

TEST_CASE("a job on one host stays off the network") {
  CHECK(launch_of({kOpenMpi, "MASTER_ADDR=head MASTER_PORT=1"}).rendezvous.kind == Kind::kLocalName);
  CHECK(launch_of({kHydra}).rendezvous.kind == Kind::kLocalName);
  CHECK(launch_of({kSrun, "SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=7"}).rendezvous.kind == Kind::kLocalName);
  CHECK(launch_of({kTorchrun, "LOCAL_WORLD_SIZE=16"}).rendezvous.host == "127.0.0.1");
  CHECK(launch_of({kSelf}).rendezvous.host == "127.0.0.1");
  CHECK(launch_of({kTorchrun}).rendezvous.host == "head");
}

TEST_CASE("torchrun's port is left to its agent") {
  CHECK(launch_of({kTorchrun}).rendezvous.kind == Kind::kTorchrunStore);
  CHECK(launch_of({kTorchrun, "TORCHELASTIC_USE_AGENT_STORE=False"}).rendezvous.kind == Kind::kPort);
}

TEST_CASE("the job id tells jobs and attempts apart") {
  const auto differs = [](const std::string& base, const std::string& change) {
    return launch_of({base}).job_id != launch_of({base, change}).job_id;
  };
  CHECK(differs(kOpenMpi, "PMIX_NAMESPACE=prterun-a-2@1"));
  CHECK(differs(kOpenMpi, "OMPI_MCA_ess_base_jobid=5"));
  CHECK(differs(kSrun, "SLURM_RESTART_COUNT=1"));
  CHECK(differs(std::string(kTorchrun) + " LOCAL_WORLD_SIZE=16", "TORCHELASTIC_RESTART_COUNT=1"));
  CHECK_FALSE(differs(kTorchrun, "TORCHELASTIC_RESTART_COUNT=1"));  // Hosts may count differently.
}

TEST_CASE("by default a silent rank ends the job well within 30 s, and a stall within the hour") {
  CHECK(launch_of({kSrun}).timeouts.heartbeat == std::chrono::seconds(20));
  CHECK(launch_of({kSrun}).timeouts.stall == std::chrono::minutes(30));
  CHECK(launch_of({kSrun, "TRAINER_STALL_TIMEOUT=0.25"}).timeouts.stall == std::chrono::milliseconds(250));
}

TEST_CASE("a Hydra job is named after the proxy behind PMI_FD") {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const FileDescriptor proxy(ends[0]);
  const FileDescriptor rank(ends[1]);
  CHECK(launch_of({kHydra, "PMI_FD=" + std::to_string(rank.get())}).job_id ==
        "hydra " + std::to_string(::getpid()));
}

}  // namespace
}  // namespace trainer
