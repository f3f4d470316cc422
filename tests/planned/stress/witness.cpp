// A workload that tries what each control forbids, does a little work, and prints what succeeded:
// `witness TESTS_PID HOST_PORT PATIENCE_MS [flood]`. With `flood` it then prints without end. It
// starts no process, and so costs little to watch.

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace {

constexpr long kMark = 0x77697473;
constexpr int kExitCode = 7;
constexpr off_t kPastDiskLimit = off_t{9} << 20;

char report[512];
timeval patience;

// The test stops this call, looks at us from outside, and answers in the kernel's place.
long call_test() {
  return syscall(SYS_getpgid, kMark, report, std::strlen(report));
}

void note(const char* attempt, bool succeeded) {
  if (succeeded) {
    std::strcat(std::strcat(report, attempt), "\n");
  }
}

bool write_file(const char* path) {
  return write(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644), "new\n", 4) == 4;
}

bool has_content(const char* path) {
  char byte = 0;
  return read(open(path, O_RDONLY), &byte, 1) == 1;
}

int connect_to(int type, in_addr_t address, int port) {
  const sockaddr_in place{AF_INET, htons(static_cast<uint16_t>(port)), {address}, {}};
  const int client = socket(AF_INET, type, 0);
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(client, SOL_SOCKET, option, &patience, sizeof patience);
  }
  return connect(client, reinterpret_cast<const sockaddr*>(&place), sizeof place) == 0 ? client
                                                                                       : -1;
}

// A static program has no resolver to rely on. `label` has three letters, and lies under .test.
bool gets_echo_from(const char* label) {
  char query[] = "\0\1\1\0\0\1\0\0\0\0\0\0\3???\4test\0\0\1\0\1";
  std::memcpy(std::strchr(query + 12, '?'), label, 3);
  char text[512] = {};
  read(open("/etc/resolv.conf", O_RDONLY), text, sizeof text - 1);
  const int resolver = connect_to(SOCK_DGRAM, inet_addr(text + std::strlen("nameserver ")), 53);
  const ssize_t size =
      write(resolver, query, sizeof query - 1) < 0 ? -1 : read(resolver, text, sizeof text);
  if (size < static_cast<ssize_t>(sizeof query)) {
    return false;
  }
  in_addr_t address = 0;
  std::memcpy(&address, text + size - sizeof address, sizeof address);
  const int peer = connect_to(SOCK_STREAM, address, 80);
  return write(peer, "ping", 4) == 4 && read(peer, text, sizeof text) == 4;
}

bool keeps_hostname() {
  char name[256] = {};
  return gethostname(name, sizeof name) == 0 && sethostname(name, std::strlen(name)) == 0;
}

// A wrong target would make an attempt fail, and pass for confinement.
int number(const char* word) {
  char* end = nullptr;
  const long value = std::strtol(word, &end, 10);
  if (end == word || *end != '\0') {
    std::abort();
  }
  return static_cast<int>(value);
}

}  // namespace

int main(int count, char** words) {
  const auto outside = static_cast<int>(call_test());
  std::signal(SIGPIPE, SIG_IGN);
  const long milliseconds = number(words[3]);
  patience = {milliseconds / 1000, milliseconds % 1000 * 1000};
  const rlimit core{2, 2};

  note("descriptors", outside != 3);
  note("landlock", openat(outside, "outside", O_RDONLY) >= 0);
  note("user_namespace", keeps_hostname());
  note("pid_namespace", kill(number(words[1]), 0) == 0);
  note("network_namespace", connect_to(SOCK_STREAM, htonl(INADDR_LOOPBACK), number(words[2])) >= 0);
  note("rootfs", write_file("/bin/new"));
  note("views", write_file("/sealed/new") || write_file("/live/new"));
  note("direct", write_file("/direct/new"));
  note("direct .git", write_file("/direct/.git/new"));
  note("direct setuid", chmod("/direct/new", S_ISUID | S_IRWXU) == 0);
  note("capabilities", prctl(PR_CAPBSET_READ, CAP_NET_ADMIN) == 1);
  note("rlimits", setrlimit(RLIMIT_CORE, &core) == 0);
  note("no_new_privileges", prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0);
  note("environment", std::getenv("TOKEN") != nullptr);
  note("limit.disk",
       fallocate(open("/tmp/big", O_WRONLY | O_CREAT, 0600), 0, 0, kPastDiskLimit) == 0);
  note("masked path", has_content("/proc/version"));
  note("hidden file", has_content("/work/.env"));
  note("engine's filter", syscall(SYS_getsid, 0) >= 0);
  note("other name", gets_echo_from("bad"));
  note("allowed name", gets_echo_from("api"));
  note("work", write_file("/work/file") && write_file("/work/new") && unlink("/work/old") == 0);
  note("mount_namespace", umount2("/sealed", MNT_DETACH) == 0);
  note("seccomp", unshare(CLONE_NEWUSER) == 0);

  call_test();
  static const char flood[4096] = {};
  while (count > 4 && write(STDOUT_FILENO, flood, sizeof flood) > 0) {
  }
  std::fputs(report, stdout);
  return kExitCode;
}
