executable(
  'runwax-receipt-hook',
  'controls.cpp',
  'held_process.cpp',
  'mounts.cpp',
  'namespaces.cpp',
  'program.cpp',
  'receipt_hook.cpp',
  include_directories: headers,
  link_with: plan_libraries,
  dependencies: plan_dependencies,
  link_args: static_link_args,
  install: true,
  install_dir: helper_dir,
)

# A prestart hook there, because other runtimes run poststart hooks after the workload has begun.
configure_file(
  input: 'runwax.json.in',
  output: 'runwax.json',
  configuration: {'HOOK': get_option('prefix') / helper_dir / 'runwax-receipt-hook'},
  install_dir: get_option('datadir') / 'containers/oci/hooks.d',
)
