#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runwax/egress/http.hpp"
#include "runwax/egress/traffic_clock.hpp"

// What of a workload's bytes may go out on one connection. It holds each TLS hello and each HTTP
// request's head until that is whole and names the right site, and lets other protocols through.
// It runs in runwax-egress, and touches no socket. However the bytes are split, it judges alike.
namespace runwax::egress {

class Screen {
 public:
  // The name or the address that the workload connected to.
  explicit Screen(std::string name) : allowed_(std::move(name)) {}
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  // The workload's next bytes, and their end.
  void take(std::string_view bytes);
  void take_end();
  // The first bytes that the server has sent so far, up to kServerHelloStart of them.
  void hear(std::string_view answer);

  // Bytes that only might start a request are held until then, since the client of some other
  // protocol may be waiting for an answer to them. What follows them is still judged.
  [[nodiscard]] std::optional<Clock::time_point> doubt_ends() const { return doubt_ends_; }
  void end_doubt();

  // What may go out now.
  [[nodiscard]] std::string_view cleared() const { return cleared_; }
  void note_sent(size_t size);
  // Nothing is left here, and no later byte needs a look.
  [[nodiscard]] bool is_done() const { return stage_ == Stage::kUnread && cleared_.empty(); }
  // Once there is one, nothing more may go out.
  [[nodiscard]] const std::optional<Objection>& objection() const { return objection_; }

 private:
  enum class Stage { kOpening, kAfterHello, kRequests, kUnread };

  void judge_held();
  // Each gives how many of the first bytes may go out. With 0 and the same stage, it needs more.
  size_t judge(std::string_view bytes);
  size_t judge_opening(std::string_view bytes);
  size_t judge_plain_opening(std::string_view bytes);
  size_t judge_after_hello(std::string_view bytes);
  size_t judge_hello(std::string_view bytes, Stage next);
  void clear_held(size_t size);

  AllowedHost allowed_;
  Stage stage_ = Stage::kOpening;
  bool has_upgraded_ = false;
  bool has_ended_ = false;
  std::unique_ptr<RequestReader> requests_;
  std::string held_;
  size_t cleared_early_ = 0;  // of `held_`
  std::string cleared_;
  std::optional<Clock::time_point> doubt_ends_;
  std::optional<Objection> objection_;
};

}  // namespace runwax::egress
