messages_lib = static_library(
  'messages',
  'run_state.cpp',
  include_directories: headers,
)
