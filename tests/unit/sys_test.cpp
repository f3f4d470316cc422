#include <sys/sysmacros.h>

#include <array>
#include <random>

#include "runwax/sys/mount_table.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/time.hpp"
#include "support.hpp"

namespace runwax::sys {
namespace {

std::vector<MountEntry> mount_table_from(std::string_view text) {
  const Fd file = make_memory_file(text);
  return read_mount_table(fd_path(file.get()));
}

TEST_CASE("a mount table gives names as they are, and no line of it is passed over") {
  const auto table = mount_table_from(
      "30 1 8:2 /a\\134040 /x\\040-\\040y\\012 rw,nosuid shared:1 master:2 - ext4 /dev/a\\040b "
      "ro,x\n"
      "31 30 0:300 / /o ro - overlay  rw,lowerdir=/a\\054b:/c\\040d,lowerdir+=/e,lowerdir+=/f,"
      "upperdir=/u,workdir=/w\n");
  REQUIRE(table.size() == 2);
  CHECK(table[0].root == "/a\\040");
  CHECK(table[0].point == "/x - y\n");
  CHECK(table[0].flags == "rw,nosuid");
  CHECK(table[0].type == "ext4");
  CHECK(table[0].read_only_superblock);
  CHECK(table[1].parent == table[0].id);
  CHECK(table[1].device == makedev(0, 300));
  CHECK_FALSE(table[1].read_only_superblock);
  CHECK(join(table[1].layers, "|") == "/a,b|/c d|/e|/f|/u");
  CHECK_FAILS(mount_table_from("30 1 8:2 / / rw\n"), "lacks a field");
  CHECK_FAILS(mount_table_from("x 1 8:2 / / rw - ext4 a rw\n"), "is no number");
}

TEST_CASE("paths are cleaned and compared by whole parts") {
  CHECK(clean_path("/a//b/./../c/") == "/a/c");
  CHECK(clean_path("/../a") == "/a");
  CHECK(clean_path("../a/..") == "..");
  CHECK(parent_path("/a") == "/");
  CHECK(parent_path("a/b/") == "a");
  CHECK(path_within("/a/b", "/a"));
  CHECK(path_within("/a", "/"));
  CHECK_FALSE(path_within("/ab", "/a"));
}

TEST_CASE("printable text keeps letters and loses control") {
  CHECK(printable("caf\xc3\xa9 \xf0\x9f\x90\x9d") == "caf\xc3\xa9 \xf0\x9f\x90\x9d");
  CHECK(printable("a\x1b[2J\n") == "a\\x1b[2J\\x0a");
  CHECK(printable("\xc2\x9b \xff \xc0\xaf \xe2\x82") == R"(\xc2\x9b \xff \xc0\xaf \xe2\x82)");
}

TEST_CASE("escaped text is printable, and gives the same bytes back") {
  const std::array<std::string, 9> pieces{"\\", "x", "5c", "2d", "E2", "\u200e", "\t", "\xff", "é"};
  std::mt19937 draw(1);
  for (int round = 0; round < 5000; ++round) {
    std::string text;
    for (size_t count = draw() % 9; count > 0; --count) {
      text += pieces.at(draw() % pieces.size());
    }
    REQUIRE(printable(escape(text)) == escape(text));
    REQUIRE(unescape(escape(text)) == text);
  }
  CHECK(escape(R"(a\x2db)") == R"(a\x2db)");
  CHECK(unescape(printable("a\u200eb")) == "a\u200eb");
}

TEST_CASE("times are RFC 3339") {
  const std::chrono::system_clock::time_point time(std::chrono::milliseconds(951'782'400'005));
  CHECK(format_time(time) == "2000-02-29T00:00:00.005000000Z");
}

TEST_CASE("a root keeps symlinks inside, dangling ones too") {
  const test::TemporaryDirectory outside;
  const test::TemporaryDirectory inside;
  REQUIRE(::symlink((outside / "made").c_str(), (inside / "link").c_str()) == 0);
  REQUIRE(::symlink("loop", (inside / "loop").c_str()) == 0);
  const Root root(open_directory(AT_FDCWD, inside.path()));
  CHECK(root.ensure_file("/../link/file"));
  CHECK(try_stat(AT_FDCWD, inside / (outside / "made/file")));
  CHECK_FALSE(try_stat(AT_FDCWD, outside / "made"));
  CHECK_THROWS_AS(static_cast<void>(root.ensure_directory("/loop/x")), Error);
}

TEST_CASE("a command may ignore its input, and may time out") {
  const auto ignoring = run_command({.path = "/bin/sh",
                                     .arguments = {"sh", "-c", "echo no >&2; exit 3"},
                                     .input = std::string(1 << 20, 'x')});
  CHECK(ignoring.describe_failure() == "exit status 3: no");
  const auto slow = run_command({.path = "/bin/sleep",
                                 .arguments = {"sleep", "600"},
                                 .timeout = std::chrono::milliseconds(10)});
  CHECK(slow.describe_failure() == "timed out");
}

}  // namespace
}  // namespace runwax::sys
