/* Sums up the stopped machine, so that two routes to one time can be compared. */
#pragma once

#include "engine/format/packing.h"

/* A hash of the CPU, the TLB model and all RAM. */
BwHash bw_inspect_digest(void);
