egress_lib = static_library(
  'egress',
  'address.cpp',
  'allowlist.cpp',
  'brokered.cpp',
  'connection.cpp',
  'dial.cpp',
  'dns.cpp',
  'dns_streams.cpp',
  'entrance.cpp',
  'first_line.cpp',
  'flow.cpp',
  'hello.cpp',
  'ledger.cpp',
  'lookups.cpp',
  'netlink.cpp',
  'poller.cpp',
  'program.cpp',
  'relay.cpp',
  'screen.cpp',
  'server.cpp',
  'shares.cpp',
  'allowed_host.cpp',
  'traffic_clock.cpp',
  include_directories: headers,
)

# Apart, so that no other program compiles or links what these use.
egress_http = declare_dependency(
  link_with: static_library(
    'egress_http',
    'http1.cpp',
    'http2.cpp',
    include_directories: headers,
    dependencies: [boost_headers, libnghttp2],
  ),
  dependencies: libnghttp2,
)
