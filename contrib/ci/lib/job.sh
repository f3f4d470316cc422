# What runwax-ci and runwax-pr share: a log that cannot command the runner, an agent that ends with
# its job, and the export of its work. Each script defines remove_container, and calls end_job last.
# shellcheck shell=bash

watcher='' log='' cancelled=''
runwax=(runwax)
# podman would tell systemd that the container is the main process of the runner's service.
unset NOTIFY_SOCKET
# The log's pipe need never close: bash keeps a copy of it while it exits from a redirected function.
end_of_log=end-$SRANDOM-$SRANDOM-$SRANDOM

say() {
  echo "${0##*/}: $*" >&2
}

fail() {
  say "$@"
  exit 2
}

require() {
  local name
  for name; do
    [[ -n ${!name:-} ]] || fail "$name is not set; see ${0##*/} --help"
  done
}

# CI services obey what a log says: ::COMMAND at a line's start, ##[COMMAND] anywhere, and escape
# sequences. The agent chooses its output, and the names of its files.
defuse() {
  LC_ALL=C sed --unbuffered -e "/^$end_of_log\$/Q" \
    -e 's/[\x00-\x08\x0b-\x1f\x7f]//g; s/##\[/## [/g; s/^/| /' \
    -e "/$end_of_log\$/{s///; q}"
}

defuse_log() {
  exec > >(
    trap '' INT TERM HUP
    defuse
  ) 2>&1
  log=$!
}

engine() {
  podman --runtime="$(command -v runwax)" "$@"
}

parent_of() {
  sed -n 's/^PPid:\s*//p' "/proc/$1/status" 2>/dev/null
}

# A runner that cancels a job may signal only the shell that called this script, or kill the script.
outlive_job() {
  local self=$BASHPID
  trap - EXIT INT TERM HUP
  while [[ $(parent_of "$self") == "$$" ]]; do
    [[ $(parent_of $$) == "$PPID" ]] || kill -TERM $$
    sleep 1
  done
  remove_container
}

# Runs the command that attends the agent, and sets `status`. A cancelled agent is killed, so that
# its receipt cannot say that it ended well.
supervise() {
  # In a process group of its own, which a signal to the job's does not reach.
  set -m
  outlive_job </dev/null &>/dev/null &
  watcher=$!
  set +m
  "$@" &
  attached=$!
  trap 'cancelled=130' INT
  trap 'cancelled=143' TERM HUP
  wait "$attached" || status=$?
  remove_container
  wait "$attached" || true
  attached=''
  status=${cancelled:-$status}
}

end_job() {
  [[ -z $watcher ]] || kill -- "-$watcher"
  if [[ -n $log ]]; then
    exec >&- 2>&-
    (echo "$end_of_log" >"/proc/$log/fd/0") || true
    wait "$log" || true
  fi
}

# touches_filter CHECKOUT FILTER, with a patch on stdin. grep takes all of its input, or pipefail
# would turn a match into a failure.
touches_filter() {
  git -C "$1" apply --allow-empty --numstat -z 2>/dev/null | cut -z -f 3- |
    git -C "$1" check-attr -z --stdin filter 2>/dev/null | sed -z -n '3~3p' |
    grep -z "^$2" >/dev/null
}

# save_run RUN CHECKOUT RESULT writes run.jsonl and run.patch. It fails for a patch that must stay
# behind, since whoever can read the pipeline can read its artifacts.
save_run() {
  local secrets
  "${runwax[@]}" receipt export "$1" >"$3/run.jsonl" || return
  secrets=$("${runwax[@]}" diff --json "$1" | jq -r '.secrets | join(", ")') || return
  if [[ -n $secrets ]]; then
    say "the patch holds the value of $secrets, so it stays on the runner"
    return 1
  elif "${runwax[@]}" diff "$1" 2>/dev/null | touches_filter "$2" git-crypt; then
    say "the patch holds a file of git-crypt's in plain text, so it stays on the runner"
    return 1
  fi
  "${runwax[@]}" diff "$1" >"$3/run.patch"
}
