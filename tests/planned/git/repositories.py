"""Random repositories, each as the shell script that makes it."""

import itertools
import posixpath
from random import Random
from shlex import quote

FILTERS = {"filter": ".rot", "git-lfs": ".lfs", "git-crypt": ".key"}
# Each is for the files with one ending, so a name tells what git does to a file.
_ATTRIBUTES = {
    "eol": (".bat", "text eol=crlf"), "text=auto": (".auto", "text=auto"),
    "ident": (".id", "ident"), "filter": (".rot", "filter=rot"),
    "git-lfs": (".lfs", "filter=lfs diff=lfs merge=lfs -text"),
    "git-crypt": (".key", "filter=git-crypt diff=git-crypt")}
_CHANCES = {
    "git-crypt": .25, "git-lfs": .15, "subdirectory": .25, "submodule": .2, "worktree": .2,
    "sparse": .2, "shallow": .15, "partial": .15, "split index": .15, "unborn": .05,
    "detached": .15, "merging": .08, "filter": .25, "eol": .3, "text=auto": .3, "ident": .3,
    "autocrlf": .1, "dirty": .5, "sha256": .3, "reftable": .4, "clone": .15}
TRAITS = list(_CHANCES)
_EXCLUSIVE = [("unborn", other) for other in (
    "submodule", "worktree", "sparse", "shallow", "partial", "clone", "detached", "merging")] + [
    ("merging", other) for other in ("subdirectory", "dirty", "shallow")]

# Each file of git-crypt's has it, and so no object may.
PLAIN_TEXT = "attack at dawn"
_DIRECTORIES = ["", "app", "app/src", "app/src/pkg", "app/src/ö [d]", "lib", "lib/pkg", "docs"]
_RULES = ["*.log", "*.log\n!keep*.log", ".env", "/.env", "build/", "/build", "**/build/*",
          "src/*.tmp", "app/**/*.tmp", "/app/src/build/", "*.t[m]p", "!.env", "!*.tmp", "/*.log",
          "*/src/.env", "# *.txt", "*.log  "]
_IGNORABLE = ["{}.log", "keep{}.log", ".env", "build/{}.o", "{}.tmp"]
_ROT13 = "tr a-zA-Z n-za-mN-ZA-M"


def dated(second: int) -> str:
    """With a fixed identity, that fixes a commit's id."""
    return "export " + " ".join(
        f"GIT_{role}_DATE='{1_700_000_000 + second} +0100'" for role in ("AUTHOR", "COMMITTER"))


def write(path: str, text: str, redirection: str = ">") -> str:
    escaped = text.replace("\r", r"\r").replace("\n", r"\n").replace("\0", r"\000")
    return (f"mkdir -p {quote(posixpath.dirname(path) or '.')} && "
            f"printf {quote(escaped)} {redirection} {quote(path)}")


def is_filtered(path: str) -> bool:
    return path.endswith(tuple(FILTERS.values()))


def draw_traits(random: Random, wanted: list[str], has_reftable: bool) -> set[str]:
    traits: set[str] = set()
    for trait in wanted + [one for one, chance in _CHANCES.items() if random.random() < chance]:
        if not any({trait, other} == set(pair) for pair in _EXCLUSIVE for other in traits):
            traits.add(trait)
    return traits if has_reftable else traits - {"reftable"}


class Repository:
    """`script` makes a home, and the worktree `top`, in the directory where it runs."""

    def __init__(self, random: Random, traits: set[str]) -> None:
        self.random = random
        self.traits = traits
        self.prefix = random.choice(["app", "app/src"]) if "subdirectory" in traits else ""
        self.endings = [".txt", ".txt", ".bin"] + [
            ending for trait, (ending, _) in _ATTRIBUTES.items() if trait in traits]
        self.directories = [one for one in _DIRECTORIES
                            if "sparse" not in traits or not one.startswith("lib")]
        self.files: list[str] = []
        self._numbers = itertools.count(1)
        self._lines = ["set -e", "world=$PWD", dated(0)]
        self._local: list[str] = []  # what each clone needs anew
        self._make_home()
        self._make_rules()
        self._make_history()
        self._check_out()
        self._make_state()
        self.script = "\n".join(self._lines)

    def text(self, path: str, author: str = "host") -> str:
        """No two are alike, so each tells who wrote it."""
        mark = f"{author} {next(self._numbers)}"
        ending = posixpath.splitext(path)[1]
        if is_filtered(path):
            return f"{mark} {PLAIN_TEXT if ending == '.key' else 'filtered'}\n"
        text = "".join(f"{mark} line {line}\n" for line in range(9))
        if self.random.random() < {".bat": .7, ".auto": .7, ".txt": .2}.get(ending, 0):
            return text.replace("\n", "\r\n")
        return text + {".id": "$Id$\n", ".bin": "\0"}.get(ending, "")

    def new_name(self, directories: list[str], ending: str = "") -> str:
        return posixpath.join(self.random.choice(directories),
                              f"f{next(self._numbers)}{ending or self.random.choice(self.endings)}")

    def ignorable_name(self, directories: list[str]) -> str:
        return posixpath.join(self.random.choice(directories),
                              self.random.choice(_IGNORABLE).format(next(self._numbers)))

    def inside(self, paths: list[str]) -> list[str]:
        """Those in the grant, from there."""
        start = self.prefix + "/" if self.prefix else ""
        return [path[len(start):] for path in paths if (path + "/").startswith(start)]

    def beside_the_grant(self) -> str:
        """What a run must neither see nor touch. It is run at the top, and not in the twin."""
        lines = ["git stash store $(git stash create) || :"]
        if self.prefix:
            lines += [write("staged", "beside\n"), "git add staged", write("loose", "beside\n")]
        return "\n".join(lines)

    def _add(self, *lines: str) -> None:
        self._lines += lines

    def _write_new(self, directories: list[str], ending: str = "") -> str:
        self.files.append(path := self.new_name(directories, ending))
        self._add(write(path, self.text(path)))
        return path

    def _commit(self) -> None:
        number = next(self._numbers)
        self._add(dated(number), "git add -A", f"git commit -qm 'host {number}'")

    def _some_rules(self) -> str:
        return "".join(rule + "\n" for rule in self.random.sample(_RULES, self.random.randrange(4)))

    def _make_home(self) -> None:
        config = ("[user]\nname = Twin\nemail = twin@example.com\n[init]\ndefaultBranch = main\n"
                  "[protocol \"file\"]\nallow = always\n[uploadpack]\nallowFilter = true\n")
        if "git-lfs" in self.traits:
            config += ("[filter \"lfs\"]\nclean = git-lfs clean -- %%f\nrequired = true\n"
                       "smudge = git-lfs smudge -- %%f\nprocess = git-lfs filter-process\n")
        if "filter" in self.traits:
            self._local += [f"git config filter.rot.{way} '{_ROT13}'"
                            for way in ("clean", "smudge")]
        if "autocrlf" in self.traits:
            config += "[core]\nautocrlf = input\n"
        if self.random.random() < .4:
            config += "[core]\nexcludesFile = ~/excludes\n"
        self._add(write("home/.gitconfig", config), write("home/excludes", self._some_rules()),
                  write("home/.config/git/ignore", self._some_rules()))
        if "sha256" in self.traits:
            self._add("export GIT_DEFAULT_HASH=sha256")
        if "reftable" in self.traits:
            self._add("export GIT_DEFAULT_REF_FORMAT=reftable")
        self._add("git init -q origin", "cd origin")

    def _make_rules(self) -> None:
        for directory in ("", "app", "app/src", "docs"):
            self._add(write(posixpath.join(directory, ".gitignore"), self._some_rules()))
        self._local.append(write(".git/info/exclude", self._some_rules()))
        for trait, (ending, attributes) in _ATTRIBUTES.items():
            if trait not in self.traits:
                continue
            line = f"*{ending} {attributes}\n"
            place = self.random.choice(["top", "top", "nested", "info", "home"])
            if place == "top":
                self._add(write(".gitattributes", line, ">>"))
            elif place == "nested":
                self._add(write(".gitattributes", "/" + line, ">>"), *(
                    write(f"{one}/.gitattributes", line, ">>") for one in ("app", "lib", "docs")))
            elif place == "info":
                self._local.append(write(".git/info/attributes", line, ">>"))
            else:
                self._add(write("../home/.config/git/attributes", line, ">>"))
        self._add(*self._local)
        if "git-crypt" in self.traits:
            self._add("git-crypt init")
            self._local += ["cp -r ../origin/.git/git-crypt .git/"] + [
                f"git config filter.git-crypt.{way} 'git-crypt {way}'"
                for way in ("clean", "smudge")]
        if "git-lfs" in self.traits:
            self._local.append("cp -r ../origin/.git/lfs .git/")
            # git-lfs notes that when it first runs.
            self._add("git config lfs.repositoryformatversion 0")

    def _make_history(self) -> None:
        for directory in _DIRECTORIES:
            self._write_new([directory], ".txt")
        for ending in self.endings[2:]:
            self._write_new(_DIRECTORIES[2:5], ending)
            self._write_new(_DIRECTORIES, ending)
        self.files.append(forced := self.ignorable_name(_DIRECTORIES[2:5]))
        self._add(write(forced, self.text(forced)), f"git add -f {quote(forced)}",
                  f"chmod +x {quote(self.files[2])}", "ln -s ../missing app/src/link")
        if "unborn" in self.traits:
            return
        if "submodule" in self.traits:
            self._add("git init -q ../module", write("../module/m.txt", self.text("m.txt")),
                      write("../module/.gitignore", "*.o\n"), "git -C ../module add -A",
                      "git -C ../module commit -qm module",
                      'git submodule -q add "$world/module" app/src/module')
        self._commit()
        self._add("git tag -a -m first first", "git switch -qc side")
        # A sparse checkout has neither of these two.
        one, other = [path for path in self.files if path.startswith("lib/")][:2]
        for then, also in (("git switch -q main", one), ("git tag second", ""), (":", other)):
            for path in self.random.sample(self.files, 3) + [also] * bool(also):
                self._add(write(path, self.text(path)))
            added = self.new_name(_DIRECTORIES)
            self._add(write(added, self.text(added)))
            self._commit()
            self._add(then)

    def _check_out(self) -> None:
        flags = [flag for trait, flag in (
            ("clone", ""), ("shallow", "--depth 2 --no-single-branch"),
            ("partial", "--filter=blob:none")) if trait in self.traits]
        if flags:
            self._add(f'git clone -qn {" ".join(flags)} "file://$world/origin" ../clone',
                      "cd ../clone", *self._local, "git branch -q side origin/side")
        if "worktree" in self.traits:
            self._add("git worktree add -q --no-checkout -b linked ../top")
            if "git-crypt" in self.traits:
                self._add("cp -r .git/git-crypt .git/worktrees/top/")
        else:
            self._add('mv "$PWD" ../top')
        self._add('cd "$world/top"')
        if "sparse" in self.traits:
            self._add("git sparse-checkout set " + self.random.choice(
                ["--cone app docs", "--no-cone '/*' '!/lib/'"]
                + ["--cone --sparse-index app docs"] * ("split index" not in self.traits)))
            self.files = [path for path in self.files if not path.startswith("lib/")]
        if flags or "worktree" in self.traits:
            self._add("git reset -q --hard")
            if "submodule" in self.traits and self.random.random() < .8:
                self._add("git submodule -q update --init")

    def _make_state(self) -> None:
        if "split index" in self.traits:
            self._add("git config core.splitIndex true", "git update-index --split-index")
        if "detached" in self.traits:
            self._add("git switch -q --detach $(git rev-parse HEAD)")
        if "merging" in self.traits:
            # A conflict in a filtered file would leave markers around what the filter stores.
            self._add("git merge -q --no-commit side || :", *(
                f"git checkout -q HEAD -- {quote(path)}" for path in self.files
                if is_filtered(path)))
        for _ in range(self.random.randrange(2, 7) if "dirty" in self.traits else 0):
            self._make_dirty()
        for _ in range(8):
            path = self.ignorable_name(self.directories[2:5] if self.prefix else self.directories)
            if path not in self.files:
                self._add(write(path, self.text(path)))
        self._add("[ ! -f app/src/module/m.txt ] || echo host > app/src/module/m.o")

    def _make_dirty(self) -> None:
        """Only in the grant, since a twin's `git commit` would take the rest too."""
        directories = [posixpath.join(self.prefix, one) for one in self.inside(self.directories)]
        path = posixpath.join(self.prefix, self.random.choice(self.inside(self.files)))
        name = quote(path)
        kind = self.random.randrange(8)
        if kind < 3:
            self._add(write(path, self.text(path)), *[f"git add -f {name}"] * (kind > 0),
                      *[write(path, self.text(path))] * (kind > 1))
        elif kind < 5:
            self._add(f"rm -f {name}" if kind == 3 else f"git rm -qf --ignore-unmatch {name}")
        else:
            name = quote(self._write_new(directories))
            self._add([":", f"git add {name}", f"git add -N {name}"][kind - 5])
