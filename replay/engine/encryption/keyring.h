/* The keys with which this process opens files. Any thread may call these. */
#pragma once

#include "engine/encryption/cipher.h"

/* False if there is too little memory. */
bool bw_keyring_add(const BwKey *key);
void bw_keyring_remove(const uint8_t *id);

/* Copies the key that has this id, and returns whether there is one. */
bool bw_keyring_find(const uint8_t *id, BwKey *found);
