spec_lib = static_library(
  'spec',
  'config.cpp',
  'extensions.cpp',
  'id_map_option.cpp',
  'linux.cpp',
  'mount.cpp',
  'names.cpp',
  'process.cpp',
  'resources.cpp',
  'seccomp.cpp',
  'sysctl.cpp',
  include_directories: headers,
)
