if get_option('static')
  runtime_dependencies = []
  foreach name : ['yajl_s', 'seccomp', 'cap']
    runtime_dependencies += cxx.find_library(name, static: true)
  endforeach
else
  runtime_dependencies = [yajl, libseccomp, libcap]
endif

# Loading libstdc++ would add a millisecond to each start of a helper.
helper_link_args = ['-static-libstdc++', '-static-libgcc']

executable(
  'runwax',
  'runwax.cpp',
  include_directories: headers,
  link_with: [cli_lib] + core_libraries,
  dependencies: runtime_dependencies,
  link_args: static_link_args,
  install: true,
)

# It keeps the host's C library, through which it loads libgit2.
runwax_plan = executable(
  'runwax-plan',
  'runwax_plan.cpp',
  include_directories: headers,
  link_with: [operator_cli_lib, agent_lib, checkpoint_lib, review_lib, cli_lib] + plan_libraries,
  dependencies: plan_dependencies,
  link_args: helper_link_args,
  install: true,
  install_dir: helper_dir,
)

signer_libraries = [signer_lib, receipt_lib, site_lib, digest_lib, state_lib, json_lib, sys_lib]
if get_option('fuzz')
  # The sanitizers keep functions that the linker would otherwise drop.
  signer_libraries += plan_libraries
  signer_dependencies = plan_dependencies
endif

# No other program may link `signer_lib`.
runwax_signer = executable(
  'runwax-signer',
  'runwax_signer.cpp',
  include_directories: headers,
  link_with: signer_libraries,
  dependencies: signer_dependencies,
  link_args: static_link_args,
  install: true,
  install_dir: helper_dir,
)

executable(
  'runwax-systemd',
  'runwax_systemd.cpp',
  include_directories: headers,
  link_with: [json_lib, sys_lib],
  dependencies: [yajl, libsystemd],
  link_args: helper_link_args,
  install: true,
  install_dir: helper_dir,
)

executable(
  'runwax-jws',
  'runwax_jws.cpp',
  include_directories: headers,
  dependencies: libcjose,
  link_args: helper_link_args,
  install: true,
  install_dir: helper_dir,
)

executable(
  'runwax-egress',
  'runwax_egress.cpp',
  include_directories: headers,
  link_with: [egress_lib, policy_lib, cell_lib, json_lib, sys_lib],
  dependencies: [egress_http, yajl, libseccomp, libcap, libmnl, libresolv, threads],
  link_args: helper_link_args,
  install: true,
  install_dir: helper_dir,
)

broker_libraries = [
  broker_process_lib, models_lib, egress_lib, receipt_lib, masking_lib, policy_lib, site_lib,
  digest_lib, cell_lib, state_lib, spec_lib, json_lib, sys_lib,
]
broker_dependencies = [broker_http, libssl, libcrypto, zlib, threads] + nettle + small_dependencies
if get_option('fuzz')
  broker_libraries += plan_libraries
  broker_dependencies += plan_dependencies
endif

# Its OpenSSL and its zlib are the host's, so that the distribution's fixes reach it.
executable(
  'runwax-broker',
  'runwax_broker.cpp',
  include_directories: headers,
  link_with: [broker_lib] + broker_libraries,
  dependencies: broker_dependencies,
  link_args: helper_link_args,
  install: true,
  install_dir: helper_dir,
)
