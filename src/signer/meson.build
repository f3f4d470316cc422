signer_lib = static_library(
  'signer',
  'key_store.cpp',
  'server.cpp',
  'signing_key.cpp',
  include_directories: headers,
)
