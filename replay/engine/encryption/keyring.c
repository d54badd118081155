#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "engine/encryption/keyring.h"

typedef struct Entry {
    BwKey key;
    struct Entry *next;
} Entry;

static Entry *entries;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The link to the key's entry, or the one that ends the list. */
static Entry **link_to(const uint8_t *id)
{
    Entry **link = &entries;

    while (*link && memcmp((*link)->key.id, id, sizeof((*link)->key.id))) {
        link = &(*link)->next;
    }
    return link;
}

bool bw_keyring_add(const BwKey *key)
{
    Entry *entry = malloc(sizeof(*entry));

    if (entry) {
        pthread_mutex_lock(&lock);
        *entry = (Entry){*key, entries};
        entries = entry;
        pthread_mutex_unlock(&lock);
    }
    return entry;
}

void bw_keyring_remove(const uint8_t *id)
{
    Entry **link, *entry;

    pthread_mutex_lock(&lock);
    link = link_to(id);
    if ((entry = *link)) {
        *link = entry->next;
        bw_key_wipe(&entry->key);
        free(entry);
    }
    pthread_mutex_unlock(&lock);
}

bool bw_keyring_find(const uint8_t *id, BwKey *found)
{
    const Entry *entry;

    pthread_mutex_lock(&lock);
    if ((entry = *link_to(id))) {
        *found = entry->key;
    }
    pthread_mutex_unlock(&lock);
    return entry;
}
