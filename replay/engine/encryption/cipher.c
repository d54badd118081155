#include <sodium.h>

#include "engine/encryption/cipher.h"

/* These are part of the file format. Each guess of a pass phrase costs as much. */
#define ARGON2_PASSES 3
#define ARGON2_BYTES (128 << 20)

_Static_assert(BW_SALT_SIZE == crypto_pwhash_argon2id_SALTBYTES, "");
_Static_assert(BW_NONCE_SIZE == crypto_aead_xchacha20poly1305_ietf_NPUBBYTES, "");
_Static_assert(BW_SEAL_SIZE - BW_NONCE_SIZE == crypto_aead_xchacha20poly1305_ietf_ABYTES, "");

bool bw_cipher_init(void)
{
    return sodium_init() >= 0;
}

bool bw_key_derive(BwKey *key, const char *phrase, size_t size, const uint8_t *salt)
{
    return !crypto_pwhash((uint8_t *)key, sizeof(*key), phrase, size, salt, ARGON2_PASSES,
                          ARGON2_BYTES, crypto_pwhash_ALG_ARGON2ID13);
}

void bw_key_invent(BwKey *key)
{
    randombytes_buf(key, sizeof(*key));
}

void bw_key_wipe(BwKey *key)
{
    sodium_memzero(key, sizeof(*key));
}

void bw_seal(const BwKey *key, const void *context, size_t context_size, const uint8_t *plain,
             size_t size, uint8_t *sealed)
{
    randombytes_buf(sealed, BW_NONCE_SIZE);
    crypto_aead_xchacha20poly1305_ietf_encrypt(sealed + BW_NONCE_SIZE, NULL, plain, size, context,
                                               context_size, NULL, sealed, key->secret);
}

bool bw_unseal(const BwKey *key, const void *context, size_t context_size, const uint8_t *sealed,
               size_t size, uint8_t *plain)
{
    return !crypto_aead_xchacha20poly1305_ietf_decrypt(plain, NULL, NULL, sealed + BW_NONCE_SIZE,
                                                       size + BW_SEAL_SIZE - BW_NONCE_SIZE, context,
                                                       context_size, sealed, key->secret);
}
