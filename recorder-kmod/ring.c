// SPDX-License-Identifier: GPL-2.0-or-later
/* The ring of records that the recorder maps. */
#include "backwalk.h"

#include <linux/vmalloc.h>

/*
 * Room for what KVM can still log before it may stop: the rest of one instruction, and one more
 * exit. The worst is a batch of 1,024 emulated string iterations. It spans six pages, and each page
 * takes at most ten records.
 */
#define RESERVE 1024

static_assert(BACKWALK_RING_OFFSET == PAGE_SIZE);
static_assert(2 * RESERVE <= BACKWALK_FEWEST_RECORDS);

unsigned long bw_ring_pages(const struct bw_ring *ring)
{
	return PFN_UP(BACKWALK_RING_OFFSET + ring->capacity * sizeof(*ring->records));
}

struct page *bw_ring_page(const struct bw_ring *ring, unsigned long index)
{
	return vmalloc_to_page((void *)ring->control + index * PAGE_SIZE);
}

int bw_ring_init(struct bw_ring *ring, u32 capacity)
{
	ring->capacity = capacity;
	ring->control = __vmalloc(bw_ring_pages(ring) * PAGE_SIZE,
				  GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
	if (!ring->control)
		return -ENOMEM;
	ring->records = (void *)ring->control + BACKWALK_RING_OFFSET;
	return 0;
}

void bw_ring_free(struct bw_ring *ring)
{
	vfree(ring->control);
}

/* A tail that goes backwards or passes the head counts as no progress. */
static u64 room(struct bw_ring *ring)
{
	/* The reader is done with a record before it moves the tail past it. */
	u64 tail = smp_load_acquire(&ring->control->tail);

	if (tail >= ring->tail && tail <= ring->head)
		ring->tail = tail;
	return ring->capacity - (ring->head - ring->tail);
}

bool bw_ring_nearly_full(struct bw_ring *ring)
{
	return room(ring) < RESERVE;
}

/* Adds the vCPU's registers to @record. */
void bw_stamp(struct kvm_vcpu *vcpu, struct backwalk_record *record)
{
	bw_fetch_register(vcpu, VCPU_REGS_RIP);
	bw_fetch_register(vcpu, VCPU_REGS_RSP);
	record->rip = vcpu->arch.regs[VCPU_REGS_RIP];
	memcpy(record->regs, vcpu->arch.regs, sizeof(record->regs));
}

void bw_append(struct bw_session *session, const struct backwalk_record *record)
{
	struct bw_ring *ring = &session->ring;
	u64 left = room(ring);

	if (!left)
		bw_break(session, "the ring overflowed");
	if (session->broken)
		return;

	ring->records[ring->head++ & (ring->capacity - 1)] = *record;
	/* The record is whole before the reader sees the new head. */
	smp_store_release(&ring->control->head, ring->head);

	if (left <= RESERVE)
		bw_stop_emulating(kvm_get_running_vcpu());
}

void bw_log(struct bw_session *session, struct kvm_vcpu *vcpu, struct backwalk_record *record)
{
	bw_stamp(vcpu, record);
	bw_append(session, record);
}
