/* The key of the recording that this engine writes or replays. */
#pragma once

#include "engine/encryption/cipher.h"

/* NULL unless the recording is encrypted. */
extern const BwKey *bw_key;

/* Reads the key from a pipe. From then on, SQLite opens and makes only encrypted files. */
void bw_key_receive(int fd);
