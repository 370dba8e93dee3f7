// The server's handling of text. Its behaviour over the wire is tested in tests/e2e.
#include <gtest/gtest.h>

#include "server/address.h"
#include "server/escape.h"

namespace fuseline {
namespace {

TEST(Escape, PrintableIsOneLineOfUtf8) {
  EXPECT_EQ(printable("Zoë\n\x1b[0m \xff東\xe4\xba"), "Zoë\\x0a\\x1b[0m \\xff東\\xe4\\xba");
}

TEST(Escape, JsonString) { EXPECT_EQ(json_string("a\"\\\n東\xff"), R"("a\"\\\u000a東\ufffd")"); }

TEST(Escape, ShellWord) {
  EXPECT_EQ(shell_word("127.0.0.1:8001"), "127.0.0.1:8001");
  EXPECT_EQ(shell_word("[::1]:8001"), "'[::1]:8001'");
  EXPECT_EQ(shell_word("it's $HOME"), R"('it'\''s $HOME')");
  EXPECT_EQ(shell_word(""), "''");
}

TEST(Escape, AbridgedKeepsBothEndsAndWholeCharacters) {
  EXPECT_EQ(abridged("0123456789", 10), "0123456789");
  EXPECT_EQ(abridged("0123456789a", 10), "01234...6789a");
  EXPECT_EQ(abridged("一二三四五六七八九十", 14), "一二...九十");
  EXPECT_EQ(abridged("\n\n\n", 8), "\\x0a...\\x0a");
}

TEST(Address, HostsGetTheirUsualSpelling) {
  EXPECT_EQ(resolve_host("0.0.0.0"), "0.0.0.0");
  EXPECT_EQ(resolve_host("[0:0::0]"), "::");
  EXPECT_EQ(resolve_host("0:0:0:0:0:0:0:1"), "::1");
}

TEST(Address, ALocalClientCallsLoopbackForAllInterfaces) {
  EXPECT_EQ((ListenAddress{"0.0.0.0", 1}.for_local_client().to_string()), "127.0.0.1:1");
  EXPECT_EQ((ListenAddress{"::", 1}.for_local_client().to_string()), "[::1]:1");
  EXPECT_EQ((ListenAddress{"127.0.0.2", 1}.for_local_client().to_string()), "127.0.0.2:1");
}

}  // namespace
}  // namespace fuseline
