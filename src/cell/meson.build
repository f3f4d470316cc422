cell_lib = static_library(
  'cell',
  'cell.cpp',
  'filter.cpp',
  'helper.cpp',
  'landlock.cpp',
  'root.cpp',
  include_directories: headers,
)
