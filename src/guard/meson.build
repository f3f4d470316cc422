guard_lib = static_library(
  'guard',
  'guard.cpp',
  'restraints.cpp',
  include_directories: headers,
)
