#include "trainer/data/byte_stream.h"

#define ZLIB_CONST
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <span>

#include "core/error.h"
#include "core/immovable.h"
#include "core/text.h"

namespace trainer {

class ByteStream::Unpacker : public Immovable {
 public:
  // Advances `in` and `out` past what was read and written. Returns what is wrong with the input, or null.
  virtual const char* unpack(std::string_view& in, std::span<char>& out) = 0;

  bool may_end = true;  // The input may end only between two frames.
};

namespace {

bool is_gzip(std::string_view start) { return start.starts_with("\x1f\x8b"); }

// Parallel compressors begin with a frame to be skipped.
bool is_zstd(std::string_view start) {
  return start.starts_with("\x28\xb5\x2f\xfd") ||
         (start.size() >= 4 && (start[0] & 0xf0) == 0x50 && start.substr(1, 3) == "\x2a\x4d\x18");
}

struct Copier final : ByteStream::Unpacker {
  const char* unpack(std::string_view& in, std::span<char>& out) override {
    const size_t count = in.copy(out.data(), out.size());
    in.remove_prefix(count);
    out = out.subspan(count);
    return nullptr;
  }
};

struct Gzip final : ByteStream::Unpacker {
  Gzip() {
    if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream); }

  const char* unpack(std::string_view& in, std::span<char>& out) override {
    if (may_end) in.remove_prefix(std::min(in.size(), in.find_first_not_of('\0')));  // Padding is allowed.
    if (may_end && in.empty()) return nullptr;
    stream.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream.avail_in = static_cast<uInt>(in.size());
    stream.next_out = reinterpret_cast<Bytef*>(out.data());
    stream.avail_out = static_cast<uInt>(out.size());
    const int result = inflate(&stream, Z_NO_FLUSH);
    in.remove_prefix(in.size() - stream.avail_in);
    out = out.last(stream.avail_out);
    may_end = result == Z_STREAM_END;
    if (may_end) ensure(inflateReset(&stream) == Z_OK, "zlib cannot start the next member");
    if (may_end || result == Z_OK || result == Z_BUF_ERROR) return nullptr;
    return stream.msg != nullptr ? stream.msg : zError(result);
  }

  z_stream stream{};
};

struct Zstd final : ByteStream::Unpacker {
  Zstd() {
    if (!context) throw std::bad_alloc();
    // Files from `zstd --long=31` need a window of this size.
    const size_t result = ZSTD_DCtx_setParameter(context.get(), ZSTD_d_windowLogMax, 31);
    ensure(ZSTD_isError(result) == 0, "zstd refuses its largest window");
  }

  const char* unpack(std::string_view& in, std::span<char>& out) override {
    if (may_end && in.empty()) return nullptr;
    ZSTD_inBuffer source{in.data(), in.size(), 0};
    ZSTD_outBuffer target{out.data(), out.size(), 0};
    const size_t result = ZSTD_decompressStream(context.get(), &target, &source);
    in.remove_prefix(source.pos);
    out = out.subspan(target.pos);
    may_end = result == 0;
    return ZSTD_isError(result) != 0 ? ZSTD_getErrorName(result) : nullptr;
  }

  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

bool is_compressed(std::string_view start) { return is_gzip(start) || is_zstd(start); }

ByteStream::ByteStream(std::string path)
    : path_(std::move(path)),
      file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)),
      block_(size_t{1} << 17, '\0') {
  if (!file_.valid()) throw InputError(fmt::format("{}: cannot read: {}", path_, system_error_text()));
  refill();
  if (is_gzip(unread_)) {
    unpacker_ = std::make_unique<Gzip>();
  } else if (is_zstd(unread_)) {
    unpacker_ = std::make_unique<Zstd>();
  } else {
    unpacker_ = std::make_unique<Copier>();
  }
}

ByteStream::~ByteStream() = default;

bool ByteStream::refill() {
  size_t size = 0;
  while (size < block_.size()) {
    const ssize_t count = ::read(file_.get(), block_.data() + size, block_.size() - size);
    if (count == 0) break;
    if (count < 0 && errno != EINTR)
      throw InputError(fmt::format("{}: cannot read: {}", path_, system_error_text()));
    if (count > 0) size += static_cast<size_t>(count);
  }
  unread_ = {block_.data(), size};
  position_ += std::ssize(unread_);
  return size > 0;
}

bool ByteStream::append_to(std::string& out, size_t count) {
  out.resize(out.size() + count);
  std::span<char> room = std::span(out).last(count);
  while (!room.empty()) {
    const bool at_end = unread_.empty() && !refill();
    const size_t room_before = room.size();
    if (const char* problem = unpacker_->unpack(unread_, room)) {
      throw InputError(fmt::format("{}: its compressed data is damaged near byte {}: {}; copy it again",
                                   path_, with_commas(position_ - std::ssize(unread_)), problem));
    }
    if (!at_end || room.size() < room_before) continue;
    if (!unpacker_->may_end) {
      throw InputError(fmt::format("{}: its compressed data is cut short at byte {}; copy it again", path_,
                                   with_commas(position_)));
    }
    out.resize(out.size() - room.size());
    return false;
  }
  return true;
}

}  // namespace trainer
