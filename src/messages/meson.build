messages_lib = static_library(
  'messages',
  'live.cpp',
  'run_state.cpp',
  include_directories: headers,
)
