planned_lib = static_library(
  'planned',
  'copy_room.cpp',
  'create.cpp',
  'earlier_run.cpp',
  'exec.cpp',
  'expectations.cpp',
  'fitted_config.cpp',
  'nesting.cpp',
  'own_namespace.cpp',
  'process_rights.cpp',
  'project.cpp',
  include_directories: headers,
)
