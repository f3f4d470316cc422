site_lib = static_library(
  'site',
  'directories.cpp',
  'pem.cpp',
  include_directories: headers,
)
