# Each folder is one library, and uses only those above it.
subdir('sys')
subdir('json')
subdir('spec')
subdir('launch')
subdir('init')
subdir('cgroup')
subdir('seccomp')
subdir('state')
subdir('runtime')
subdir('checkpoint')
subdir('cell')
subdir('digest')
subdir('site')
subdir('policy')
subdir('masking')
subdir('plan')
subdir('views')
subdir('git')
subdir('receipt')
subdir('signer')
subdir('oidc')
subdir('egress')
subdir('models')
subdir('broker')
subdir('changes')
subdir('evidence')
subdir('review')
subdir('messages')
subdir('layout')
subdir('guard')
subdir('supervisor')
subdir('planned')
subdir('agent')
subdir('cli')

# What `runwax` links, and what the programs that deal with plans add to it.
core_libraries = [
  runtime_lib, state_lib, seccomp_lib, cgroup_lib, init_lib, launch_lib, spec_lib, json_lib, sys_lib,
]
plan_libraries = [
  planned_lib, supervisor_lib, guard_lib, layout_lib, messages_lib, evidence_lib, changes_lib,
  broker_process_lib, models_lib, egress_lib, oidc_lib, receipt_lib, git_lib, views_lib, plan_lib,
  masking_lib, policy_lib, site_lib, digest_lib, cell_lib,
]
plan_libraries += core_libraries
if get_option('static')
  # Loading these as shared libraries takes a tenth of a planned start.
  small_dependencies = []
  foreach name : ['yajl_s', 'seccomp', 'cap', 'zstd']
    small_dependencies += cxx.find_library(name, static: true)
  endforeach
  signer_dependencies = [cxx.find_library('z', static: true)] + nettle + small_dependencies
  static_link_args = ['-static-pie']
else
  small_dependencies = [yajl, libseccomp, libcap, libzstd]
  signer_dependencies = [zlib] + nettle + small_dependencies
  static_link_args = []
endif
plan_dependencies = [threads] + signer_dependencies

subdir('programs')
