checkpoint_lib = static_library(
  'checkpoint',
  'criu.cpp',
  'externals.cpp',
  'images.cpp',
  'restore.cpp',
  'restraints.cpp',
  'save.cpp',
  include_directories: headers,
)
