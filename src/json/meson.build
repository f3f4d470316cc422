json_lib = static_library(
  'json',
  'escaped.cpp',
  'node.cpp',
  'parse.cpp',
  'value.cpp',
  'write.cpp',
  include_directories: headers,
)
