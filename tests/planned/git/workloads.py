"""Random work in a repository, as a script that runs alike in a view and in its twin."""

import posixpath
from collections.abc import Callable
from shlex import quote

from planned.git.repositories import Repository, dated, is_filtered, write

# The first word of what the workload writes. git may ignore a file of the second kind.
WORK, OUTPUT = "work", "output"
# The ending of files that the workload's own rule hides from git.
SELF_IGNORED = ".gen"
MODULE = "app/src/module"
# `git checkout -` would ask the reflog, and a view has nothing of the host's.
_HERE = "here=$(git symbolic-ref -q --short HEAD || git rev-parse HEAD)"
_BACK = "git checkout -q $here --"


def script_of(steps: list[str]) -> str:
    """Each step prints whether it succeeded. Many fail, as they do for an agent."""
    return "\n".join(
        f"{dated(1000 + number)}\n"
        f"if {{ {step}; }} >&2; then echo step {number} ok; else echo step {number} failed; fi"
        for number, step in enumerate(steps))


class Workload:
    """Has `length` random steps, and one of each kind that is `wanted`."""

    def __init__(self, repository: Repository, wanted: list[str], length: int) -> None:
        self.repository = repository
        self.random = repository.random
        self.files = repository.inside(repository.files)
        self.directories = repository.inside(repository.directories)
        # A subdirectory's view has no history, and that of a partial clone cannot fetch.
        self.has_history = not {"subdirectory", "partial", "unborn"} & repository.traits
        self.branches = ["side", "main"] if self.has_history else []
        self.number = 0
        kinds = wanted + self.random.choices(
            list(STEPS), [weight for weight, _ in STEPS.values()], k=length)
        self.random.shuffle(kinds)
        self.steps = []
        for self.number, kind in enumerate(kinds):
            self.steps.append(STEPS[kind][1](self))

    def _old(self) -> str:
        return self.random.choice(self.files)

    def _write(self, path: str) -> str:
        return write(path, self.repository.text(path, WORK))

    def _branch(self) -> str:
        return self.random.choice(self.branches or ["none"])

    def _other_branch(self) -> str:
        """git on the host would refuse the one that another worktree has."""
        name = self._branch()
        return "side" if name == "main" and "worktree" in self.repository.traits else name

    def _has_filters(self) -> bool:
        return any(map(is_filtered, self.repository.endings))

    def create(self) -> str:
        self.files.append(path := self.repository.new_name(self.directories + ["new/deep"] * (
            "sparse" not in self.repository.traits and not self._has_filters())))
        return self._write(path)

    def edit(self) -> str:
        path = self._old()
        # The view holds some versions of a filtered file only as the filter stores them.
        if is_filtered(path) or self.random.random() < .3:
            return self._write(path)
        return f"sed -i 's/line {self.random.randrange(9)}/& {WORK} {self.number}/' {quote(path)}"

    def change(self) -> str:
        return "; ".join(self.random.choice([self.edit, self.edit, self.create])()
                         for _ in range(self.random.randrange(1, 4)))

    def reshape(self) -> str:
        name = quote(self._old())
        link = quote(self.repository.new_name(self.directories, ".link"))
        return self.random.choice([f"chmod +x {name}", f"chmod -x {name}", f"rm {name}",
                                   f"ln -s nowhere {link}"])

    def retype(self) -> str:
        path = self.random.choice([one for one in self.files if one.endswith(".txt")])
        return f"rm -f {quote(path)} && " + self.random.choice(
            [f"ln -s elsewhere {quote(path)}", self._write(f"{path}/inner.bin")])

    def build(self) -> str:
        paths = [self.repository.ignorable_name(self.directories) for _ in range(3)]
        return "; ".join(write(path, self.repository.text(path, OUTPUT)) for path in paths)

    def add(self) -> str:
        return f"{self.change()}; git add {self.random.choice(['-A .', '-u'])}"

    def add_forced(self) -> str:
        path = self.repository.ignorable_name(self.directories).replace(".env", "forced.log")
        self.files.append(path)
        return f"{self._write(path)} && git add -f {quote(path)}"

    def commit(self) -> str:
        return f"{self.change()}; git add -A .; git commit -qm 'step {self.number}'"

    def commit_staged(self) -> str:
        return f"git commit -q{self.random.choice(['', 'a'])}m 'step {self.number}'"

    def amend(self) -> str:
        message = self.random.choice(["--no-edit", f"-m 'amended {self.number}'"])
        if self.repository.prefix:
            # If that is the view's first commit, nothing there relates it to these.
            self.branches.clear()
        return f"{self.add()} && git commit -q --amend {message}"

    def branch(self) -> str:
        self.branches.append(name := f"{self.random.choice(['b', 'topic/'])}{self.number}")
        back = self.random.choice(["", f" && {_BACK}"])
        return f"{_HERE}; git switch -qc {name} && {{ {self.commit()}; }}{back}"

    def orphan(self) -> str:
        back = self.random.choice(["", f" && {_BACK}"])
        # `branch` builds on the run's first commit if HEAD ends up with none.
        return (f"{_HERE}; git checkout -q --orphan o{self.number} && {{ {self.commit()}; }}{back}"
                f" || {_BACK}")

    def drop_branch(self) -> str:
        return f"git branch -qD {self._other_branch()}"

    def tidy(self) -> str:
        # By the dates of these commits, every reflog is long expired.
        return "git -c gc.reflogExpire=never -c gc.reflogExpireUnreachable=never gc -q"

    def switch(self) -> str:
        return f"git switch -q {self._other_branch()}"

    def merge(self) -> str:
        flag = self.random.choice(["", "--no-ff"])
        keeps_conflict = not self._has_filters() and self.random.random() < .3
        return (f"git merge -q --no-edit {flag} {self._branch()}"
                + ("" if keeps_conflict else " || git merge --abort"))

    def rebase(self) -> str:
        return f"git rebase -q {self._branch()} || git rebase --abort"

    def diverge(self) -> str:
        """A merge or rebase that has work on both sides."""
        self.branches.append(name := f"d{self.number}")
        verb = self.random.choice(["merge", "rebase", "cherry-pick"])
        return (f"{self.commit()}; {_HERE}; git switch -qc {name} && "
                f"{{ {self.commit()}; }} && {_BACK} && {{ {self.commit()}; }} && "
                f"{{ git {verb} {name} || git {verb} --abort; }}")

    def stash(self) -> str:
        # Before the first commit, -u would take the rules too.
        flag = self.random.choice(["", "--keep-index"] + ["-u"] * (
            "unborn" not in self.repository.traits))
        return f"{self.change()}; git stash -q {flag}"

    def pop(self) -> str:
        return "git stash pop -q || git reset -q --hard"

    def move(self) -> str:
        old = self._old()
        new = self.repository.new_name(self.directories, posixpath.splitext(old)[1] or ".txt")
        self.files.append(new)
        verb = self.random.choice(["git mv", "git mv", "mv"])
        return f"mkdir -p {quote(posixpath.dirname(new) or '.')}; {verb} {quote(old)} {quote(new)}"

    def move_directory(self) -> str:
        old = self.random.choice([one for one in self.directories if one.endswith("pkg")])
        return f"git mv {old} {old}{self.number}"

    def remove(self) -> str:
        flag = self.random.choice(["", "-f", "--cached"])
        return f"git --literal-pathspecs rm -q {flag} {quote(self._old())}"

    def untrack(self) -> str:
        return ("git ls-files -zci --exclude-standard | "
                "xargs -0 git --literal-pathspecs rm -q --cached && git commit -qm untrack")

    def reset(self) -> str:
        mode = self.random.choice(["--soft", "--mixed", "--hard"])
        if self.has_history and self.random.random() < .5:
            return f"git reset -q {mode} HEAD~"
        if "unborn" in self.repository.traits or self.random.random() < .5:
            return f"git reset -q {mode}"
        return f"{self.commit()} && git reset -q {mode} HEAD~"

    def restore(self) -> str:
        source = self._branch() if self.random.random() < .3 else ""
        return f"{self.edit()}; git checkout -q {source} -- ."

    def clean(self) -> str:
        # It would take the rules themselves, where nothing is committed yet.
        return "git clean -qfdx -e .gitignore -e .gitattributes"

    def tag(self) -> str:
        return f"{self.commit()}; git tag {self.random.choice(['', '-a -m note'])} t{self.number}"

    def detach(self) -> str:
        back = self.random.choice(["", f" && left HEAD && {_BACK}"])
        return f"{_HERE}; git switch -q --detach && {{ {self.commit()}; }}{back}"

    def hide_from_git(self) -> str:
        path = self.repository.new_name(self.directories, SELF_IGNORED)
        return f"echo '*{SELF_IGNORED}' >> .gitignore; {self._write(path)}"

    def in_submodule(self) -> str:
        [module] = self.repository.inside([MODULE])
        commit = " && git commit -qam inner" if self.random.random() < .4 else ""
        return (f"[ -f {module}/m.txt ] && (cd {module} && {self._write('m.txt')} && "
                f"{self._write(f'n{self.number}.txt')} && echo {OUTPUT} > n.o{commit})")

    def widen(self) -> str:
        is_possible = self.has_history and "sparse" in self.repository.traits
        return "git sparse-checkout disable" if is_possible else self.change()


# Each with its weight.
STEPS: dict[str, tuple[float, Callable[[Workload], str]]] = {
    step.__name__: (weight, step) for weight, steps in (
        (4, [Workload.commit]),
        (2, [Workload.change, Workload.branch, Workload.stash, Workload.move, Workload.reset]),
        (1, [Workload.reshape, Workload.build, Workload.add, Workload.add_forced,
             Workload.commit_staged, Workload.amend, Workload.switch, Workload.merge,
             Workload.rebase, Workload.diverge, Workload.pop, Workload.remove, Workload.restore,
             Workload.clean, Workload.tag, Workload.detach, Workload.in_submodule]),
        (.4, [Workload.move_directory, Workload.untrack, Workload.hide_from_git, Workload.widen,
              Workload.orphan, Workload.drop_branch, Workload.tidy, Workload.retype]),
    ) for step in steps}
