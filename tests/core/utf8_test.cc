#include "core/utf8.h"

#include <catch2/catch_test_macros.hpp>

namespace trainer {
namespace {

// Shows each U+FFFD as a question mark.
std::string repaired(std::string bytes) {
  std::string text = take_valid_utf8(bytes, /*to_the_end=*/true);
  for (size_t at = text.find("\ufffd"); at != std::string::npos; at = text.find("\ufffd"))
    text.replace(at, 3, "?");
  return text;
}

TEST_CASE("overlong forms, surrogates, cut characters and code points past U+10FFFF are invalid") {
  const std::string start = "more than eight bytes \u00e9\u4e2d\U0010ffff";
  CHECK(find_invalid_utf8(start) == std::string::npos);
  for (const char* bad :
       {"\x80", "\xc0\xaf", "\xe0\x80\xbf", "\xed\xa0\x80", "\xe4\xb8", "\xf4\x90\x80\x80", "\xff"}) {
    CHECK(find_invalid_utf8(start + bad) == start.size());
    CHECK(find_invalid_utf8(start + bad + start) == start.size());
  }
}

// The expected values are those of Python's bytes.decode(errors="replace").
TEST_CASE("each maximal subpart of an invalid sequence becomes one replacement character") {
  CHECK(repaired("\xc0\xaf\xe0\x80\xbf\xf0\x81\x82\x41") == "????????A");
  CHECK(repaired("\xed\xa0\x80\xed\xbf\xbf\xed\xaf\x41") == "????????A");
  CHECK(repaired("\xf4\x91\x92\x93\xff\x41\x80\xbf\x42") == "?????A??B");
  CHECK(repaired("\xe1\x80\xe2\xf0\x91\x92\xf1\xbf\x41") == "????A");
}

TEST_CASE("a character is held back until its last byte has come") {
  for (const std::string character : {"\u00e9", "\u0800", "\ud7ff", "\U00010000", "\U0010ffff"}) {
    std::string pending;
    for (size_t i = 0; i < character.size(); ++i) {
      pending += character[i];
      CHECK(take_valid_utf8(pending, /*to_the_end=*/false) == (i + 1 == character.size() ? character : ""));
    }
  }
}

}  // namespace
}  // namespace trainer
