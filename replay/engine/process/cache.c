#include "engine/qemu.h"

#include "engine/process/cache.h"

uint64_t bw_cache_size;
