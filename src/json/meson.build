json_lib = static_library(
  'json',
  'node.cpp',
  'parse.cpp',
  'value.cpp',
  'write.cpp',
  include_directories: headers,
)
