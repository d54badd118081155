/*
 * The replay's RAM: a checkpoint's pages, an overlay of copies made since, and the pages written
 * since the last copy. A page is loaded only when it is touched, so going to another time costs
 * nothing for the pages that the replay never looks at. Pages with translated code are the
 * exception: they are kept current, so that their code survives the jump when it is the same.
 */
#pragma once

#include "engine/format/packing.h"
#include "engine/play/overlays.h"

void bw_pages_init(void);

/* Makes the page at this RAM offset hold its true content. */
void bw_pages_need(uint64_t offset);

/* The same content without loading it, valid until the next call. NULL stands for zeros. */
const uint8_t *bw_pages_peek(uint64_t offset);

/* The uint32_t numbers of those that may differ from the checkpoint, until the next call here. */
const GArray *bw_pages_changed(void);

/* It takes time only for the pages written since the last call, and copies none yet. */
BwOverlay *bw_pages_capture(void);
/* The overlay of a waypoint, from its BwWaypointPage. Each is read when it is first needed. */
BwOverlay *bw_overlay_of_waypoint(const GArray *pages);
/* The overlay must be of the interval that the machine is in. */
void bw_overlay_visit(const BwOverlay *overlay,
                      void (*visit)(uint32_t page, const uint8_t *bytes, void *opaque),
                      void *opaque);

/* After the next restore, every page is loaded anew. */
void bw_pages_forget(void);

/* `overlay` may be NULL. */
void bw_pages_restore(uint32_t checkpoint, const BwOverlay *overlay);

/* Is given a page that differs from the recording, and corrects the bytes that it can explain. */
typedef void BwPatcher(uint64_t offset, const uint8_t *recorded);

/* The replay has reached the next checkpoint. It has diverged unless RAM is as recorded. */
void bw_pages_reach(uint32_t checkpoint, BwPatcher *patch);

/* The same at a waypoint, whose overlay then takes the place of the replay's own. */
void bw_pages_reach_waypoint(const BwOverlay *overlay);

BwHash bw_pages_digest(void);
