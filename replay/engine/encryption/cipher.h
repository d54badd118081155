/*
 * All calls of libsodium. A sealed piece is a random nonce, the ciphertext and its tag, made with
 * XChaCha20-Poly1305. Its context is not stored, and must be the same to unseal it.
 *
 * This folder needs nothing of QEMU's. It is also built as a library, which Python loads.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BW_SALT_SIZE = 16, BW_NONCE_SIZE = 24, BW_SEAL_SIZE = BW_NONCE_SIZE + 16 };

/* `id` tells keys apart, and says nothing about the secret. */
typedef struct BwKey {
    uint8_t id[16];
    uint8_t secret[32];
} BwKey;

/* Call it first. False if libsodium cannot work on this host. */
bool bw_cipher_init(void);

/* Argon2id, which is slow on purpose. False if there is too little memory. */
bool bw_key_derive(BwKey *key, const char *phrase, size_t size, const uint8_t *salt);
void bw_key_invent(BwKey *key);
void bw_key_wipe(BwKey *key);

/* `size` is that of the plain bytes. The sealed ones are BW_SEAL_SIZE more. */
void bw_seal(const BwKey *key, const void *context, size_t context_size, const uint8_t *plain,
             size_t size, uint8_t *sealed);
bool bw_unseal(const BwKey *key, const void *context, size_t context_size, const uint8_t *sealed,
               size_t size, uint8_t *plain);
