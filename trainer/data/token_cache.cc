#include "trainer/data/token_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <ctime>

#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"
#include "trainer/data/megatron_writer.h"
#include "trainer/data/packed_array.h"
#include "trainer/data/workshop.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

// Raise it when the same input would give other files.
constexpr int kLayoutVersion = 1;

struct Facts {
  uint64_t digest = 0;  // Of the ids and of which are scored.
  int64_t bad_records = 0;
  int64_t is_supervised = 0;
};

// Changes whenever the file is written to.
struct Stamp {
  explicit Stamp(const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0)
      throw InputError(fmt::format("{}: cannot read: {}", path, system_error_text()));
    if (!S_ISREG(status.st_mode))
      throw InputError(fmt::format("{}: cannot read: it is not a regular file", path));
    text = fmt::format("{} {} {} {}.{} {}.{}", fs::canonical(path).string(), status.st_ino, status.st_size,
                       status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                       status.st_ctim.tv_nsec);
    // Clocks tick coarsely: a file that was just written could change again and keep its stamp.
    worth_noting = status.st_size > 65536 && std::time(nullptr) > status.st_ctim.tv_sec + 2;
  }

  std::string text;
  bool worth_noting = false;
};

// In blocks, since a mapping of the whole would count as memory in use.
std::string hash_contents(const std::string& path) {
  constexpr size_t kBlockBytes = 1 << 20;
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string block(kBlockBytes, '\0');
  uint64_t hash = 0;
  for (size_t size = 0;;) {
    const ssize_t count = ::read(file.get(), block.data() + size, kBlockBytes - size);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw InputError(fmt::format("{}: cannot read: {}", path, system_error_text()));
    size += static_cast<size_t>(count);
    if (count == 0 || size == kBlockBytes) hash = hash_of({block.data(), std::exchange(size, 0)}, hash);
    if (count == 0) return hash_text(hash);
  }
}

// The file is read once; after that its stamp leads to its digest, so that start-up does not grow with it.
std::string content_digest(const std::string& path, const Stamp& stamp, const fs::path& cache) {
  if (!stamp.worth_noting) return hash_contents(path);
  const fs::path note = cache / "seen" / hash_text(hash_of(stamp.text));
  try {
    make_once(
        note, [&](const fs::path& folder) { replace_file(folder / "digest", hash_contents(path)); }, [] {});
    return read_file(note / "digest");
  } catch (const InputError&) {
    return hash_contents(path);  // A cache that cannot be written may still have the tokens.
  }
}

std::string key_of(const InputFile& file, const std::string& contents, const Tokenizing& tokenizing) {
  std::string key = fmt::format("{} {} {}", kLayoutVersion, contents, tokenizing.tokenizer().digest());
  if (const RecordOptions& options = tokenizing.options(); file.format == TokenFormat::kJsonl) {
    key += fmt::format(" {} {} {}", options.chat ? options.chat->digest() : 0, options.skip_bad,
                       options.text_key);
  }
  return hash_text(hash_of(key));
}

void write_entry(const InputFile& file, Tokenizing& tokenizing, const fs::path& folder) {
  MegatronWriter writer(folder, tokenizing.tokenizer().size());
  std::optional<BufferedOutput> scored;
  std::optional<BufferedOutput> lines;
  Facts facts;
  facts.bad_records = tokenizing.run({&file, 1}, [&](const Passage& passage) {
    writer.append(passage.ids);
    if (passage.ends_document) writer.end_document();
    if (passage.kind != RecordKind::kSupervised) return;
    if (!scored) {
      scored.emplace(folder / "scored");
      lines.emplace(folder / "lines");
    }
    scored->write(bytes_of_all(passage.scored));
    lines->write(bytes_of_value(passage.line));
  });
  writer.commit();
  std::string digests = hash_contents(folder / "tokens.bin") + hash_contents(folder / "tokens.idx");
  if (scored) {
    scored->commit();
    lines->commit();
    digests += hash_contents(folder / "scored");
    facts.is_supervised = 1;
  }
  facts.digest = hash_of(digests);
  replace_file(folder / "facts", bytes_of_value(facts));
  tokenizing.tell()(fmt::format("tokenized {}: {} tokens", file.path, with_commas(writer.tokens())));
}

OpenFile read_entry(const InputFile& file, const fs::path& folder) {
  const std::string bytes = read_file(folder / "facts");
  if (bytes.size() != sizeof(Facts)) throw InputError("its facts are cut short");
  const auto facts = value_at<Facts>(bytes, 0);
  const auto tokens = std::make_shared<TokenFile>(folder / "tokens.bin", TokenFormat::kDetect);
  tokens->stand_for(file.path, hash_text(facts.digest));
  if (facts.is_supervised == 0) return {tokens, facts.bad_records};
  if (std::ssize(MappedFile(folder / "scored").bytes()) != tokens->size() ||
      std::ssize(MappedFile(folder / "lines").bytes()) != 8 * tokens->index()->documents()) {
    throw InputError("its files disagree in size");
  }
  return {tokens, facts.bad_records, folder};
}

}  // namespace

fs::path default_cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && cache[0] == '/') return fs::path(cache) / "trainer/tokens";
  const char* home = std::getenv("HOME");
  if (home == nullptr || home[0] == '\0') {
    const passwd* user = ::getpwuid(::getuid());
    if (user == nullptr) throw InputError("there is no home folder to keep tokens in; set data.cache_dir");
    home = user->pw_dir;
  }
  return fs::path(home) / ".cache/trainer/tokens";
}

OpenFile open_cached(const InputFile& file, Tokenizing& tokenizing, const fs::path& cache) {
  const Stamp stamp(file.path);
  const fs::path entry = cache / key_of(file, content_digest(file.path, stamp, cache), tokenizing);
  bool began = false;
  const auto fill = [&](const fs::path& folder) {
    began = true;
    write_entry(file, tokenizing, folder);
    if (Stamp(file.path).text != stamp.text) {
      throw InputError(
          fmt::format("{}: it changed while it was tokenized; start again once it is complete", file.path));
    }
  };
  try {
    make_once(entry, fill, tokenizing.waiting("waiting for another process to tokenize " + file.path));
  } catch (const InputError& error) {
    if (began) throw;
    throw InputError(
        fmt::format("{}; set data.cache_dir to a folder for the tokens of {}", error.what(), file.path));
  }
  try {
    return read_entry(file, entry);
  } catch (const InputError& error) {
    throw InputError(fmt::format(
        "{}: the cached tokens of {} are damaged; delete this folder to have them made again ({})",
        entry.string(), file.path, error.what()));
  }
}

}  // namespace trainer
