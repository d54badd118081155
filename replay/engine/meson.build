# The builder adds a line with every C file under this folder.
specific_ss.add(
  dependency('libseccomp'),
  dependency('libsodium'),
  dependency('libxxhash'),
  dependency('libzstd'),
  dependency('sqlite3'),
  zlib,
)
