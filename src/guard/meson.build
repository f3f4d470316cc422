guard_lib = static_library(
  'guard',
  'guard.cpp',
  'oom_margin.cpp',
  'restraints.cpp',
  include_directories: headers,
)
