site_lib = static_library(
  'site',
  'directories.cpp',
  include_directories: headers,
)
