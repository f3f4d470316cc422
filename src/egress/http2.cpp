#include <nghttp2/nghttp2.h>

#include <new>
#include <utility>

#include "runwax/egress/http.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::egress {
namespace {

// The numbers of RFC 9113.
constexpr size_t kFrameHeader = 9;
constexpr size_t kPriorityBytes = 5;
// A server may let the client use a larger table than the usual 4 KiB.
constexpr size_t kMaxTableBytes = size_t{64} << 10;
constexpr size_t kLongestTellingName = std::string_view(":authority").size();

struct Frame {
  explicit Frame(std::string_view header)
      : size(at(header, 0) << 16 | at(header, 1) << 8 | at(header, 2)),
        type(at(header, 3)),
        flags(at(header, 4)) {}

  static size_t at(std::string_view bytes, size_t index) {
    return static_cast<uint8_t>(bytes[index]);
  }

  size_t size;
  size_t type;
  size_t flags;
};

// What one block of fields has said.
struct Head {
  bool is_request = false;  // and not a trailer
  bool is_connect = false;
  bool is_websocket = false;
  std::string authority;
};

// Only frames with fields are held and read. nghttp2 decodes those.
class Http2Reader final : public RequestReader {
 public:
  explicit Http2Reader(const AllowedHost& allowed) : allowed_(allowed) {
    nghttp2_hd_inflater* made = nullptr;
    if (::nghttp2_hd_inflate_new(&made) != 0) {
      throw std::bad_alloc();
    }
    inflater_.reset(made);
    ::nghttp2_hd_inflate_change_table_size(made, kMaxTableBytes);
  }

  size_t read(std::string_view bytes) override {
    if (data_left_ == 0) {
      if (bytes.size() < kFrameHeader) {
        return 0;
      }
      const Frame frame(bytes);
      if (frame.type == NGHTTP2_HEADERS) {
        return read_fields(bytes);
      }
      allowed_.require_readable(frame.type != NGHTTP2_CONTINUATION &&
                                frame.type != NGHTTP2_PUSH_PROMISE);
      data_left_ = kFrameHeader + frame.size;
    }
    const size_t used = std::min(data_left_, bytes.size());
    data_left_ -= used;
    return used;
  }

 private:
  size_t read_fields(std::string_view bytes) {
    while (bytes.size() >= scanned_ + kFrameHeader) {
      const Frame frame(bytes.substr(scanned_));
      const size_t end = scanned_ + kFrameHeader + frame.size;
      allowed_.require_readable(end <= kMaxHeadBytes &&
                                (scanned_ == 0 || frame.type == NGHTTP2_CONTINUATION));
      if (bytes.size() < end) {
        break;
      }
      const bool is_last = (frame.flags & NGHTTP2_FLAG_END_HEADERS) != 0;
      decode(fields_in(frame, bytes.substr(scanned_ + kFrameHeader, frame.size)), is_last);
      scanned_ = end;
      if (is_last) {
        check_head(std::exchange(head_, {}));
        return std::exchange(scanned_, 0);
      }
    }
    return 0;
  }

  [[nodiscard]] std::string_view fields_in(const Frame& frame, std::string_view payload) const {
    if (frame.type != NGHTTP2_HEADERS) {
      return payload;
    }
    const bool is_padded = (frame.flags & NGHTTP2_FLAG_PADDED) != 0;
    const size_t before =
        (is_padded ? 1 : 0) + ((frame.flags & NGHTTP2_FLAG_PRIORITY) != 0 ? kPriorityBytes : 0);
    const size_t after = is_padded && !payload.empty() ? Frame::at(payload, 0) : 0;
    allowed_.require_readable(before + after <= payload.size());
    return payload.substr(before, payload.size() - before - after);
  }

  void decode(std::string_view block, bool is_last) {
    const auto text = [](const uint8_t* start, size_t size) {
      return std::string_view(reinterpret_cast<const char*>(start), size);
    };
    int found = 0;
    do {
      nghttp2_nv field{};
      const ssize_t used = ::nghttp2_hd_inflate_hd2(inflater_.get(), &field, &found,
                                                    reinterpret_cast<const uint8_t*>(block.data()),
                                                    block.size(), is_last ? 1 : 0);
      allowed_.require_readable(used >= 0);
      block.remove_prefix(static_cast<size_t>(used));
      if ((found & NGHTTP2_HD_INFLATE_EMIT) != 0 && field.namelen <= kLongestTellingName) {
        check_field(sys::lower_case(text(field.name, field.namelen)),
                    text(field.value, field.valuelen));
      }
    } while ((found & NGHTTP2_HD_INFLATE_EMIT) != 0 || !block.empty());
    if (is_last) {
      ::nghttp2_hd_inflate_end_headers(inflater_.get());
    }
  }

  void check_field(const std::string& name, std::string_view value) {
    head_.is_request = head_.is_request || name.starts_with(':');
    if (name == ":authority" || name == "host") {
      allowed_.require_authority(value);
      head_.authority = value;
    } else if (name == ":method") {
      head_.is_connect = head_.is_connect || value == "CONNECT";
    } else if (name == ":protocol") {
      head_.is_websocket = value == "websocket";
    } else if (name == ":path") {
      allowed_.require_readable(value.starts_with('/') || value == "*");
    } else if (name == ":scheme") {
      // Some proxies paste it into a URL.
      allowed_.require_readable(value == "http" || value == "https");
    }
  }

  void check_head(const Head& head) const {
    if (head.is_connect && !head.is_websocket) {
      allowed_.refuse_authority(head.authority);
    }
    if (head.is_request) {
      allowed_.require_authority(head.authority);
    }
  }

  const AllowedHost& allowed_;
  std::unique_ptr<nghttp2_hd_inflater, void (*)(nghttp2_hd_inflater*)> inflater_{
      nullptr, ::nghttp2_hd_inflate_del};
  Head head_;
  size_t scanned_ = 0;    // of the bytes that are held
  size_t data_left_ = 0;  // of a frame without fields
};

}  // namespace

std::unique_ptr<RequestReader> make_http2_reader(const AllowedHost& allowed) {
  return std::make_unique<Http2Reader>(allowed);
}

}  // namespace runwax::egress
