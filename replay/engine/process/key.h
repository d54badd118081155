/* The key of the recording that this engine writes or replays. */
#pragma once

#include "engine/encryption/cipher.h"

/* NULL unless the recording is encrypted. */
extern const BwKey *bw_key;

/* From now on, SQLite opens and makes only encrypted files, and none until the key has come. */
void bw_key_expect(int fd);
/* Reads the key from that pipe, if one is still expected. */
void bw_key_receive(void);
