#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "runwax/cgroup/devices.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/fd.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cgroup {
namespace {

using Program = std::vector<bpf_insn>;

constexpr uint8_t kVerdict = BPF_REG_0;
constexpr uint8_t kContext = BPF_REG_1;
constexpr uint8_t kUndecided = BPF_REG_2;  // the kinds of access that no rule has allowed yet
constexpr uint8_t kScratch = BPF_REG_3;
constexpr uint8_t kCharDevice = BPF_REG_4;  // both numbers in one, or kNoCharDevice

constexpr int kMinorBits = 20;
constexpr int64_t kMostMajor = 4094;  // of 4,095, which leaves this number free:
constexpr int32_t kNoCharDevice = -1;

// The kernel allows no more programs on one cgroup.
constexpr size_t kMostFilters = 64;

bpf_insn load_word(uint8_t target, size_t offset) {
  return {BPF_LDX | BPF_MEM | BPF_W, target, kContext, static_cast<int16_t>(offset), 0};
}

bpf_insn compute(uint8_t operation, uint8_t target, int32_t operand) {
  return {static_cast<uint8_t>(BPF_ALU | BPF_K | operation), target, 0, 0, operand};
}

// `append_any_rule` fills in the distance.
bpf_insn leave_rule_if(uint8_t comparison, uint8_t left, int64_t right) {
  return {static_cast<uint8_t>(BPF_JMP32 | BPF_K | comparison), left, 0, 0,
          static_cast<int32_t>(right)};
}

// The verdict is "allow" from the start.
void append_verdict(Program& program, bool allow) {
  if (!allow) {
    program.push_back(compute(BPF_MOV, kVerdict, 0));
  }
  program.push_back({BPF_JMP | BPF_EXIT, 0, 0, 0, 0});
}

Program prologue() {
  constexpr int16_t kPastNumbers = 4;
  return {compute(BPF_MOV, kVerdict, 1),
          compute(BPF_MOV, kCharDevice, kNoCharDevice),
          load_word(kUndecided, offsetof(bpf_cgroup_dev_ctx, access_type)),
          {BPF_ALU | BPF_X | BPF_MOV, kScratch, kUndecided, 0, 0},
          compute(BPF_RSH, kUndecided, 16),
          compute(BPF_AND, kScratch, 0xffff),
          {BPF_JMP32 | BPF_K | BPF_JNE, kScratch, 0, kPastNumbers, BPF_DEVCG_DEV_CHAR},
          load_word(kCharDevice, offsetof(bpf_cgroup_dev_ctx, major)),
          compute(BPF_LSH, kCharDevice, kMinorBits),
          load_word(kScratch, offsetof(bpf_cgroup_dev_ctx, minor)),
          {BPF_ALU | BPF_X | BPF_OR, kCharDevice, kScratch, 0, 0}};
}

int32_t access_bits(std::string_view access) {
  return (sys::contains(access, 'r') ? BPF_DEVCG_ACC_READ : 0) |
         (sys::contains(access, 'w') ? BPF_DEVCG_ACC_WRITE : 0) |
         (sys::contains(access, 'm') ? BPF_DEVCG_ACC_MKNOD : 0);
}

// Each rule loads what it compares. Values kept in registers would make the verifier follow every
// path through the earlier rules separately.
void append_any_rule(Program& program, const spec::DeviceRule& rule) {
  const size_t start = program.size();
  program.push_back(load_word(kScratch, offsetof(bpf_cgroup_dev_ctx, access_type)));
  program.push_back(compute(BPF_AND, kScratch, 0xffff));
  program.push_back(leave_rule_if(BPF_JNE, kScratch,
                                  rule.type == 'b' ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR));
  if (rule.major) {
    program.push_back(load_word(kScratch, offsetof(bpf_cgroup_dev_ctx, major)));
    program.push_back(leave_rule_if(BPF_JNE, kScratch, *rule.major));
  }
  if (rule.minor) {
    program.push_back(load_word(kScratch, offsetof(bpf_cgroup_dev_ctx, minor)));
    program.push_back(leave_rule_if(BPF_JNE, kScratch, *rule.minor));
  }
  if (!rule.allow) {
    program.push_back({BPF_ALU | BPF_X | BPF_MOV, kScratch, kUndecided, 0, 0});
    program.push_back(compute(BPF_AND, kScratch, access_bits(rule.access)));
    program.push_back(leave_rule_if(BPF_JEQ, kScratch, 0));
  } else if (access_bits(rule.access) != access_bits("rwm")) {
    program.push_back(compute(BPF_AND, kUndecided, ~access_bits(rule.access)));
    program.push_back(leave_rule_if(BPF_JNE, kUndecided, 0));
  }
  append_verdict(program, rule.allow);
  for (size_t index = start; index < program.size(); ++index) {
    if (BPF_CLASS(program[index].code) == BPF_JMP32) {
      program[index].off = static_cast<int16_t>(program.size() - index - 1);
    }
  }
}

// The verifier's time grows with the jumps, and most rules need only one.
void append_rule(Program& program, const spec::DeviceRule& rule) {
  const int64_t major = rule.major.value_or(-1);
  const int64_t minor = rule.minor.value_or(-1);
  if (!rule.allow || rule.type != 'c' || access_bits(rule.access) != access_bits("rwm") ||
      major < 0 || major > kMostMajor || minor < 0 || minor >> kMinorBits != 0) {
    append_any_rule(program, rule);
    return;
  }
  program.push_back(leave_rule_if(BPF_JNE, kCharDevice, (major << kMinorBits) | minor));
  program.back().off = 1;
  append_verdict(program, true);
}

// The kernel wants every byte that a command does not use to be zero.
bpf_attr empty_request() {
  bpf_attr request;
  std::memset(&request, 0, sizeof request);
  return request;
}

int call_bpf(bpf_cmd command, bpf_attr& request) {
  return static_cast<int>(::syscall(SYS_bpf, command, &request, sizeof request));
}

sys::Fd load_filter(const Program& program) {
  bpf_attr request = empty_request();
  request.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
  request.insns = reinterpret_cast<uintptr_t>(program.data());
  request.insn_cnt = static_cast<uint32_t>(program.size());
  request.license = reinterpret_cast<uintptr_t>("Apache-2.0");
  int filter = -1;
  // The verifier gives up with EAGAIN when a signal is pending.
  for (int attempt = 0; attempt < 5 && (attempt == 0 || (filter < 0 && errno == EAGAIN));
       ++attempt) {
    filter = call_bpf(BPF_PROG_LOAD, request);
  }
  return sys::Fd(sys::check(filter, "load the eBPF device filter"));
}

int change_attachment(bpf_cmd command, int cgroup, int filter) {
  bpf_attr request = empty_request();
  request.target_fd = static_cast<uint32_t>(cgroup);
  request.attach_bpf_fd = static_cast<uint32_t>(filter);
  request.attach_type = BPF_CGROUP_DEVICE;
  request.attach_flags = command == BPF_PROG_ATTACH ? BPF_F_ALLOW_MULTI : 0;
  return call_bpf(command, request);
}

void detach_filters(int cgroup) {
  std::array<uint32_t, kMostFilters> ids{};
  bpf_attr query = empty_request();
  query.query.target_fd = static_cast<uint32_t>(cgroup);
  query.query.attach_type = BPF_CGROUP_DEVICE;
  query.query.prog_ids = reinterpret_cast<uintptr_t>(ids.data());
  query.query.prog_cnt = ids.size();
  sys::check(call_bpf(BPF_PROG_QUERY, query), "list the cgroup's device filters");
  for (uint32_t index = 0; index < query.query.prog_cnt; ++index) {
    bpf_attr request = empty_request();
    request.prog_id = ids.at(index);
    const sys::Fd filter(
        sys::check(call_bpf(BPF_PROG_GET_FD_BY_ID, request), "open an old device filter"));
    sys::check(change_attachment(BPF_PROG_DETACH, cgroup, filter.get()),
               "detach an old device filter");
  }
}

}  // namespace

std::vector<bpf_insn> DevicePolicy::program() const {
  Program program = prologue();
  for (auto rule = rules.rbegin(); rule != rules.rend(); ++rule) {
    append_rule(program, *rule);
  }
  append_verdict(program, allow_by_default);
  return program;
}

void attach_device_filter(const DevicePolicy& policy, int cgroup, bool replace) {
  if (replace) {
    detach_filters(cgroup);
  }
  if (policy.allow_by_default &&
      std::all_of(policy.rules.begin(), policy.rules.end(),
                  [](const spec::DeviceRule& rule) { return rule.allow; })) {
    return;
  }
  const sys::Fd filter = load_filter(policy.program());
  sys::check(change_attachment(BPF_PROG_ATTACH, cgroup, filter.get()),
             "attach the eBPF device filter");
}

}  // namespace runwax::cgroup
