// Joins the ranks of one run by a control channel, which carries small messages and the first error.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "comm/health/heartbeat.h"
#include "comm/launch/launcher.h"
#include "core/error.h"
#include "core/immovable.h"

namespace trainer {

class ControlChannel;
class Monitor;
struct Message;
struct Peer;
enum class MessageKind : uint8_t;

// A number, or a struct of numbers, that ranks send each other as its bytes. Every rank runs the same
// program, so all agree on its layout. It must hold no pointer.
template <typename T>
concept PlainValue =
    std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_convertible_v<T, std::string_view>;

// When any rank fails, dies or freezes, or none advances, a background thread ends this process at once,
// without unwinding.
class Job : public Immovable {
 public:
  using FailureHook = std::function<void(ExitStatus status, const std::string& message)>;

  // Waits for the other ranks to join. A job of one opens no socket.
  explicit Job(const Launch& launch);
  ~Job() override;

  const Launch& launch() const { return launch_; }
  int rank() const { return launch_.rank; }
  int size() const { return launch_.world_size; }
  bool is_leader() const { return rank() == 0; }

  // Every rank calls these in the same order; they block until all have.
  std::vector<std::string> all_gather(const std::string& message);
  std::string broadcast(const std::string& leaders_message);
  void barrier();
  // Rank 0 gets every rank's message. The others get nothing, and do not wait.
  std::vector<std::string> gather(const std::string& message);

  // These overloads exchange values instead of text. Lists may differ in length between ranks.
  template <PlainValue T>
  std::vector<T> all_gather(const T& value) {
    return decode_each<T>(all_gather(encode<T>({&value, 1})));
  }
  template <PlainValue T>
  std::vector<std::vector<T>> all_gather(const std::vector<T>& values) {
    std::vector<std::vector<T>> by_rank;
    for (const std::string& message : all_gather(encode<T>(values)))
      by_rank.push_back(decode_list<T>(message));
    return by_rank;
  }
  template <PlainValue T>
  T broadcast(const T& leaders_value) {
    return decode<T>(broadcast(encode<T>({&leaders_value, 1})));
  }
  template <PlainValue T>
  std::vector<T> gather(const T& value) {
    return decode_each<T>(gather(encode<T>({&value, 1})));
  }
  // Runs `body`, and ends the whole job if it throws. Objects that are declared outside `body` are never
  // unwound, since their destructors could wait on a collective for ever.
  template <typename Body>
  void run_or_fail(const Body& body) {
    try {
      body();
    } catch (const std::exception& error) {
      fail(exit_status_of(error), error.what());
    }
  }
  // This must be the last call of a job that went well. A rank that disappears before it fails the job.
  void finish();
  bool finished() const { return finished_; }
  // Registers something that all ranks must tear down together. finish() first runs the closers, in the order
  // of their registration.
  void at_finish(std::function<void()> closer) { closers_.push_back(std::move(closer)); }

  // Names what this rank is doing ("loading data", "training", "saving"), for the report of a failure.
  // Each call also shows that the rank is advancing, so long work should repeat it. It is cheap, and any
  // thread may call it.
  void set_phase(const char* phase);
  HeartbeatTracker& heartbeat() { return heartbeat_; }

  // Ends every rank with one status. The leader prints the job's first error, once, as "error: ...".
  [[noreturn]] void fail(ExitStatus status, const std::string& message);
  // The hook runs on the leader, on any thread, just before a failed job exits. An empty hook removes it.
  void on_failure(FailureHook hook);
  // `abort` runs on every rank, on a thread of its own, as the last act of a failed job. It gets a few
  // seconds.
  void on_abort(std::function<void()> abort);
  // A collective that breaks most likely does so because a peer failed. This gives that news time to end the
  // process, so that the cause is reported and not its symptom. Any thread may call it.
  void wait_for_root_cause() const;

 private:
  template <typename T>
  static std::string encode(std::span<const T> values) {
    return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
  }
  template <typename T>
  static T decode(std::string_view bytes) {
    ensure(bytes.size() == sizeof(T), "the ranks exchanged values of different types");
    T value{};
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }
  template <typename T>
  static std::vector<T> decode_list(std::string_view bytes) {
    std::vector<T> values;
    for (; !bytes.empty(); bytes.remove_prefix(sizeof(T)))
      values.push_back(decode<T>(bytes.substr(0, sizeof(T))));
    return values;
  }
  template <typename T>
  static std::vector<T> decode_each(const std::vector<std::string>& messages) {
    std::vector<T> values;
    values.reserve(messages.size());
    for (const std::string& message : messages) values.push_back(decode<T>(message));
    return values;
  }

  void choose_deputy();
  // Sends to rank 0, which gets every rank's message; the others get nothing.
  std::vector<std::string> gather(MessageKind kind, const std::string& message);
  // Every rank gets the `count` messages that rank 0 passes.
  std::vector<std::string> spread(MessageKind kind, std::vector<std::string> messages, int count);

  [[noreturn]] void on_alarm(const Peer& peer, const std::optional<Message>& message);
  void on_tick();
  [[noreturn]] void on_death(const Peer& peer);
  [[noreturn]] void on_silence(const Peer& peer);
  bool leader_fails_too(const std::string& message);
  // Only the first caller returns: it owns the job's end.
  void claim_ending();
  [[noreturn]] static void await_exit();
  void run_failure_hook(ExitStatus status, const std::string& message);
  [[noreturn]] void report_and_exit(ExitStatus status, const std::string& message);
  [[noreturn]] void exit_all(int status);

  Launch launch_;
  std::vector<std::function<void()>> closers_;
  HeartbeatTracker heartbeat_;
  std::atomic<int> deputy_ = 1;  // The deputy is the rank that reports the loss of rank 0.
  std::atomic<bool> finished_ = false;
  std::atomic<bool> ending_ = false;
  std::atomic<bool> exiting_ = false;
  std::mutex hook_mutex_;
  FailureHook hook_;
  std::mutex mutex_;  // The mutex guards `abort_` and `own_error_`.
  std::function<void()> abort_;
  std::optional<std::string> own_error_;
  std::unique_ptr<ControlChannel> channel_;
  std::unique_ptr<Monitor> monitor_;
};

}  // namespace trainer
