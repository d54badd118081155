/*
 * Messages on the socket to the parent. Each is a BwHeader and a payload, little-endian.
 * The engine exits when the socket closes, so it never outlives its parent.
 */
#pragma once

typedef struct BwHeader {
    uint32_t code, size;
} BwHeader;

void bw_channel_open(int fd);

/* Waits for a request, and returns its code. */
uint32_t bw_channel_receive(GByteArray *payload);
void bw_channel_send(uint32_t status, const GByteArray *payload);
