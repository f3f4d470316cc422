# Some distributions ship it without a pkg-config file.
cxx.has_header('doctest/doctest.h', required: true)

unit_tests = executable(
  'unit-tests',
  'main.cpp',
  'caller_test.cpp',
  'cgroup_test.cpp',
  'changes_test.cpp',
  'codec_test.cpp',
  'controls_test.cpp',
  'egress_test.cpp',
  'engine_files_test.cpp',
  'index_test.cpp',
  'json_test.cpp',
  'keys_test.cpp',
  'masking_test.cpp',
  'meter_test.cpp',
  'policy_test.cpp',
  'receipt_test.cpp',
  'reports_test.cpp',
  'requests_test.cpp',
  'screen_test.cpp',
  'seccomp_test.cpp',
  'sys_test.cpp',
  'transcript_test.cpp',
  'verify_test.cpp',
  'views_test.cpp',
  '../../oci-hooks/controls.cpp',
  '../../oci-hooks/held_process.cpp',
  include_directories: headers,
  link_with: [signer_lib] + plan_libraries,
  cpp_args: '-DSIGNER_PROGRAM="@0@"'.format(runwax_signer.full_path()),
  dependencies: plan_dependencies + [libcrypto, egress_http, libresolv, libmnl],
  # Optimising the assertions would triple the time that they take to compile.
  override_options: ['optimization=0'],
)
test('unit', unit_tests, depends: runwax_signer)
