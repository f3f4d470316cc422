#include <sys/mman.h>

#include <random>

#include "runwax/changes/apply.hpp"
#include "runwax/changes/protected.hpp"
#include "runwax/changes/take.hpp"
#include "runwax/changes/transaction.hpp"
#include "runwax/git/settings.hpp"
#include "runwax/git/source.hpp"
#include "runwax/sys/text.hpp"
#include "support.hpp"

namespace runwax::changes {
namespace {

using test::failure_of;
using test::TemporaryDirectory;

sys::Fd nameless_file() {
  return sys::Fd(sys::check(::memfd_create("test", MFD_CLOEXEC), "make a memfd"));
}

sys::Fd file_holding(std::string_view bytes) {
  sys::Fd file = nameless_file();
  sys::write_all(file.get(), bytes);
  ::lseek(file.get(), 0, SEEK_SET);
  return file;
}

// A source, and its view on a tmpfs.
struct Workspace {
  Workspace() { REQUIRE(::mkdtemp(view.data()) != nullptr); }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { sys::remove_tree(AT_FDCWD, view); }

  void fill(const views::CopyOptions& options = {}) {
    view_fd = sys::open_directory(AT_FDCWD, view);
    const auto data = site::PrivateDirectory::ensure(stores.path() + "/data");
    git::CopiedSource copy =
        git::copy_source(sys::open_directory(AT_FDCWD, source.path()).get(), view_fd.get(), "",
                         {.copy = options, .asks_git = false}, {data});
    baseline = {views::make_baseline(view_fd.get(), std::move(copy.entries),
                                     std::move(copy.left_out),
                                     views::ProjectStore(data, source.path()))};
  }

  void write(const std::string& name, std::string_view bytes) const {
    sys::make_directories(sys::parent_path(view + "/" + name), 0700);
    sys::write_all(sys::open_file(view_fd.get(), name, O_WRONLY | O_CREAT | O_TRUNC, 0600).get(),
                   bytes);
  }

  std::string changed_paths(uint64_t max_bytes = uint64_t{1} << 20) {
    const sys::Fd patch = nameless_file();
    taken = take_changes(baseline, view_fd.get(), {max_bytes},
                         {.patch = patch.get(), .originals = nameless_file().get()});
    ::lseek(patch.get(), 0, SEEK_SET);
    std::string paths;
    for (const FileChange& change : PatchReader(patch.get()).summarize()) {
      paths += change.path + " ";
    }
    return paths;
  }

  TemporaryDirectory source;
  TemporaryDirectory stores;
  std::string view = "/dev/shm/runwax-unit-XXXXXX";
  sys::Fd view_fd;
  Input baseline;
  Taken taken;
};

std::string patch_of(std::string_view path, const Version& before, const Version& after) {
  std::string patch;
  write_file_patch(path, before, after, [&](std::string_view bytes) { patch += bytes; });
  return patch;
}

TEST_CASE("a patch is in git's format") {
  CHECK(patch_of("a b", {Mode::kFile, Content::of_text("a\n")},
                 {Mode::kExecutable, Content::of_text("x")}) ==
        "diff --git a/a b b/a b\nold mode 100644\nnew mode 100755\n"
        "index 78981922613b2afb6025042ff6bd878ac1994e85..c1b0730e0133447badcfd47fd144e254807b06e1\n"
        "--- a/a b\t\n+++ b/a b\t\n@@ -1 +1 @@\n-a\n+x\n\\ No newline at end of file\n");
  CHECK(patch_of("a /b", {}, {Mode::kFile, {}}).starts_with(R"(diff --git "a/a /b" "b/a /b")"));
}

TEST_CASE("any content under any name comes back from its patch") {
  std::mt19937 random(5);
  const std::vector<std::string> pieces{"a\n",
                                        "b\n",
                                        "\n",
                                        "\r\n",
                                        "c",
                                        "\\ x\n",
                                        "-- a\n",
                                        "++ b\n",
                                        "@@ -1 +1 @@\n",
                                        "diff --git a/x b/x\n",
                                        "\xff",
                                        "\"",
                                        " ",
                                        "\t"};
  const auto text = [&](size_t most) {
    std::string made;
    for (size_t count = random() % most; count > 0; --count) {
      made += pieces[random() % pieces.size()];
    }
    return made;
  };
  for (int round = 0; round < 500; ++round) {
    const std::string path = "n" + text(4);
    const std::string middle = text(30);
    const std::string before = text(3) + middle + text(3);
    std::string after = round % 7 == 0 ? "" : text(3) + middle + text(3);
    for (int count = round % 10 == 0 ? round * 200 : 0; count > 0; --count) {
      after += static_cast<char>(random());
    }
    const sys::Fd patch = file_holding(patch_of(path, {Mode::kFile, Content::of_text(before)},
                                                {Mode::kFile, Content::of_text(after)}));
    PatchReader reader(patch.get());
    const FileChange change = reader.next().value_or(FileChange{});
    std::string result;
    reader.write_result(change, Content::of_text(before),
                        [&](std::string_view bytes) { result += bytes; });
    REQUIRE(change.path == path);
    REQUIRE(result == after);
    REQUIRE_FALSE(reader.next());
  }
}

TEST_CASE("a patch that names a path outside the tree is refused") {
  for (const char* path :
       {"../x", "/x", "a//b", "a/.git/config", ".GIT/hooks/x", "git~1/x", "a/."}) {
    const sys::Fd patch = file_holding(patch_of(path, {}, {Mode::kFile, Content::of_text("x")}));
    CHECK(failure_of([&] { return PatchReader(patch.get()).summarize(); }).find("no path") !=
          std::string::npos);
  }
}

TEST_CASE("an edit is found even if size and time are as before") {
  Workspace workspace;
  for (const char* name : {"mapped", "read", "rewritten", "untouched"}) {
    workspace.source.write(name, "old");
  }
  workspace.fill();
  const int view = workspace.view_fd.get();

  const sys::Fd mapped = sys::open_file(view, "mapped", O_RDWR | O_NOATIME);
  auto* const bytes = static_cast<volatile char*>(
      ::mmap(nullptr, 3, PROT_READ | PROT_WRITE, MAP_SHARED, mapped.get(), 0));
  *bytes = static_cast<char>(*bytes + 1);
  const struct stat before = sys::stat_fd(sys::open_file(view, "rewritten", O_PATH).get());
  workspace.write("rewritten", "new");
  ::utimensat(view, "rewritten", std::array{before.st_atim, before.st_mtim}.data(), 0);
  sys::read_file(view, "read");
  CHECK(workspace.changed_paths() == "mapped rewritten ");
}

TEST_CASE(
    "where git is not asked, a change set follows the input's ignore rules, not the workload's") {
  Workspace workspace;
  workspace.source.write(".gitignore", "*.log\nbuild/\n");
  workspace.source.write("sub/.gitignore", "!keep.log\n");
  workspace.source.write(".env", "secret");
  workspace.fill({.hide = {".env"}});
  for (const char* name :
       {"a.log", "sub/keep.log", "build/new", ".env", ".git/config", "sub/.git/HEAD", "sneaked"}) {
    workspace.write(name, "new");
  }
  workspace.write(".gitignore", "sneaked\n");
  CHECK(workspace.changed_paths() == ".gitignore sneaked sub/keep.log ");
  CHECK(workspace.taken.omitted == 1);  // .env
}

TEST_CASE("what a patch cannot carry is counted, and the rest is kept") {
  Workspace workspace;
  workspace.fill();
  const int view = workspace.view_fd.get();
  std::string deep;
  for (size_t level = 0; level < views::kMaxDepth + 10; ++level) {
    deep += "d/";
  }
  for (const std::string& name :
       {deep + "file", std::string(".GIT/x"), std::string("sparse"), std::string("work")}) {
    workspace.write(name, "new");
  }
  REQUIRE(::truncate((workspace.view + "/sparse").c_str(), off_t{1} << 40) == 0);
  REQUIRE(::mkfifoat(view, "fifo", 0600) == 0);
  REQUIRE(::symlinkat("loop", view, "loop") == 0);
  REQUIRE(::symlinkat(workspace.source.path().c_str(), view, "out") == 0);
  workspace.source.write("beyond", "x");
  CHECK(workspace.changed_paths() == "loop out work ");
  CHECK(workspace.taken.omitted == 3);
}

TEST_CASE("a transaction that fails half way is undone") {
  const TemporaryDirectory data_path;
  const TemporaryDirectory tree;
  tree.write("old", "old");
  const auto data = site::PrivateDirectory::open(data_path.path());
  const sys::Fd root = sys::open_directory(AT_FDCWD, tree.path());
  Transaction transaction(data, root.get());
  transaction.remove("old", sys::stat_fd(sys::open_file(root.get(), "old", O_PATH).get()));
  const struct stat top = sys::stat_fd(root.get());
  transaction.add_directory("made", top);
  transaction.add_symlink("made/link", top, "x");
  transaction.add_symlink("taken", top, "x");
  tree.write("taken", "the user's");
  CHECK(failure_of([&] { transaction.commit(); }) ==
        "move taken: file exists; nothing was applied");
  CHECK(sys::list_directory(root.get()).size() == 2);
  CHECK(sys::read_file(root.get(), "old") == "old");
  CHECK(sys::read_file(root.get(), "taken") == "the user's");
}

TEST_CASE("protected paths are found under any spelling") {
  const auto is_protected = [](const char* path, Mode mode = Mode::kFile) {
    const sys::Fd patch = file_holding(patch_of(path, {}, {mode, Content::of_text("x")}));
    const std::vector<FileChange> changes = PatchReader(patch.get()).summarize();
    return !protected_paths(changes,
                            {.patterns = {"Deploy/", "!.envrc", "ops/prod/*", "!ops/prod/README"}})
                .empty();
  };
  for (const char* path : {".github/workflows/ci.yml", ".GitHub/Workflows/x", "a/.envrc",
                           ".gitmodules", ".vscode/tasks.json", "Jenkinsfile", "deploy/x",
                           "DEPLOY/x", "x/HEAD", ".v\u017fcode/x", ".github/work\ufb02ows/x"}) {
    CHECK_MESSAGE(is_protected(path), std::string(path));
  }
  CHECK(is_protected(".github", Mode::kSymlink));
  for (const char* path : {"deploy", "DEPLOY", "ops", "ops/prod"}) {
    CHECK_MESSAGE(is_protected(path, Mode::kSymlink), std::string(path));
  }
  CHECK_FALSE(is_protected("src/ops", Mode::kSymlink));
  for (const char* path :
       {"src/main.c", ".github/README.md", "deploy", "bin/head", "ops", "ops/prod/README"}) {
    CHECK_FALSE_MESSAGE(is_protected(path), std::string(path));
  }
}

TEST_CASE("a summary keeps a bounded part of a patch, and protects what it cannot judge") {
  const Version link{Mode::kSymlink, Content::of_text(std::string(4000, 'x'))};
  std::string patch;
  for (int number = 0; number < 3000; ++number) {
    patch += patch_of(std::to_string(number), {}, link);
  }
  const std::vector<FileChange> changes = PatchReader(file_holding(patch).get()).summarize();
  const std::vector<std::string> paths = protected_paths(changes, {});
  CHECK_FALSE(changes.back().excerpt);
  CHECK(sys::contains(paths, changes.back().path));
  CHECK_FALSE(sys::contains(paths, changes.front().path));
}

TEST_CASE("a view's git config keeps no credentials") {
  const auto kept = [](const char* key, const char* value) {
    return git::config_for_view({{/*is_local=*/true, key, value}}, /*of_subdirectory=*/false);
  };
  for (const char* url : {"ssh://git@example.com/r", "https://example.com/@scope/r"}) {
    CHECK(kept("remote.o.url", url) == git::format_setting("remote.o.url", url));
  }
  for (const char* url :
       {"https://me:SE/CRET@example.com/r?t=SECRET", "https://SECRET@example.com/r"}) {
    CHECK(kept("remote.o.pushurl", url) ==
          git::format_setting("remote.o.pushurl", "https://example.com/r"));
  }
  for (const char* key :
       {"http.https://example.com/.extraheader", "url.https://SECRET@example.com/.insteadof",
        "include.path", "remote.o.proxy", "core.sshcommand"}) {
    CHECK(kept(key, "SECRET").empty());
  }
  CHECK(kept("remote.o.url", "https://SECRET\nfetch = SECRET@example.com").empty());
}

}  // namespace
}  // namespace runwax::changes
