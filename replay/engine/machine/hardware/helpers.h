/* Declares the helpers. They are not in QEMU's own list, which many of its files include. */
#pragma once

#include "exec/helper-proto.h"

#define HELPER_H "engine/machine/hardware/helper_list.h"
#include "exec/helper-proto.h.inc"
#undef HELPER_H
