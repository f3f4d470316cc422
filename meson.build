project(
  'runwax', 'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  # With -Dunity=on each library is one unit, which makes a whole build several times quicker, since
  # most of a file's time goes to the standard headers. Without it, an edit recompiles one file.
  default_options: ['cpp_std=c++20', 'buildtype=custom', 'optimization=2', 'debug=false',
                    'warning_level=2', 'b_pie=true', 'unity_size=1000'],
)

cxx = meson.get_compiler('cpp')
add_project_arguments(
  '-Wshadow', '-Wformat=2', '-Wno-missing-field-initializers',
  '-fstack-protector-strong', '-D_GLIBCXX_ASSERTIONS', '-ffunction-sections', '-fdata-sections',
  language: 'cpp',
)
if get_option('unity') == 'on'
  # This warning takes the files of a unit for headers.
  add_project_arguments(cxx.get_supported_arguments('-Wno-subobject-linkage'), language: 'cpp')
else
  # These vary with what the optimiser inlines, and CI optimises only the unity build.
  foreach name : ['array-bounds', 'dangling-pointer', 'free-nonheap-object', 'maybe-uninitialized',
                  'nonnull', 'restrict', 'stringop-overflow', 'stringop-overread', 'use-after-free']
    if cxx.has_argument('-W' + name)
      add_project_arguments('-Wno-error=' + name, language: 'cpp')
    endif
  endforeach
endif
# The seccomp cache tells builds apart by their ids.
add_project_link_arguments('-Wl,--gc-sections', '-Wl,-z,relro,-z,now', '-Wl,--build-id=sha1',
                           language: 'cpp')
if get_option('fuzz')
  add_project_arguments(
    '-fsanitize=address,undefined,fuzzer-no-link', '-fno-sanitize-recover=all',
    '-fsanitize-ignorelist=' + meson.project_source_root() / 'tests/fuzz/ignorelist.txt',
    # Edges alone guide the fuzzers: the rest is slow, and varies with addresses.
    '-fno-sanitize-coverage=trace-cmp,stack-depth,indirect-calls',
    '-gline-tables-only', '-fno-omit-frame-pointer',
    '-Wno-deprecated-declarations',  # clang finds them in libstdc++ 12's stable_sort
    language: 'cpp',
  )
  add_project_link_arguments('-fsanitize=address,undefined', language: 'cpp')
endif

headers = include_directories('include')
helper_dir = get_option('libexecdir') / 'runwax'
shared_dir = get_option('datadir') / 'runwax'

# Libraries compile against headers alone. Each program chooses how to link.
foreach header_only : ['fmt', 'CLI11']
  dependency(header_only)
endforeach
yajl = dependency('yajl')
libseccomp = dependency('libseccomp')
libcap = dependency('libcap')
libcrypto = dependency('libcrypto', version: '>= 3.0')
libcjose = dependency('cjose')
libssl = dependency('libssl', version: '>= 3.0')
# OpenSSL takes a millisecond to set itself up, so only the broker has it.
nettle = []
foreach name : ['hogweed', 'nettle']
  nettle += dependency(name, version: ['>= 3.8', '< 4'], static: get_option('static'))
endforeach
nettle += dependency('gmp', static: get_option('static'))
libsystemd = dependency('libsystemd')
libgit2_headers = dependency('libgit2').partial_dependency(compile_args: true, includes: true)
zlib = dependency('zlib')
libzstd = dependency('libzstd')
libmnl = dependency('libmnl')
libnghttp2 = dependency('libnghttp2', static: get_option('static'))
boost_headers = dependency('boost', version: '>= 1.74', include_type: 'system')
libresolv = cxx.find_library('resolv')
threads = dependency('threads')

doc_dir = get_option('datadir') / 'doc/runwax'
install_data('README.md', 'CHANGELOG.md', install_dir: doc_dir)
install_subdir('docs', install_dir: doc_dir)

subdir('src')
subdir('oci-hooks')
subdir('contrib')
subdir('man')
subdir('tests/bench')
if get_option('tests')
  subdir('tests/unit')
endif
if get_option('fuzz')
  subdir('tests/fuzz')
endif
