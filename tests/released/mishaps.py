"""Ends a release's processes half way, so that they leave what a power failure would."""

import signal

from harness import Container, Runtime, process, wait_until


def kill_supervisor(container: Container) -> None:
    [supervisor] = [pid for pid, name in container.runtime.processes().items()
                    if name == "runwax-watch"]
    process.kill(supervisor)
    wait_until(lambda: not process.is_alive(supervisor), "the supervisor's end")
    container.wait()


def interrupt_apply(runtime: Runtime, run: str, moves: int) -> None:
    """Kills the process that moves the files after so many, and `apply` before it can undo them."""
    tracer = ["strace", "--follow-forks", "--output=/dev/null",
              f"--inject=renameat2:signal=KILL:when={moves + 1}",
              "--inject=wait4,waitid:signal=KILL"]
    result = runtime.call("apply", run, wrapper=tracer, check=False)
    assert result.code == -signal.SIGKILL, result
