// SPDX-License-Identifier: GPL-2.0-or-later
/* /dev/backwalk, and the module's start and end. */
#include "backwalk.h"

#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#define FIRST_COPY PFN_DOWN(BACKWALK_COPIES_OFFSET)

struct bw_file {
	struct mutex attach_lock;	/* Only one of two racing attaches may win. */
	struct bw_session *session;	/* Set once, and valid until the release. */
};

static struct bw_session *attached_session(struct file *file)
{
	struct bw_file *state = file->private_data;

	/* Pairs with attach(). mmap cannot take the mutex, as it holds the address space's lock. */
	return smp_load_acquire(&state->session);
}

static int attach(struct bw_file *state, const struct backwalk_attach *request)
{
	struct bw_session *session;

	if (mutex_lock_killable(&state->attach_lock))
		return -EINTR;
	session = state->session ? ERR_PTR(-EALREADY) : bw_attach(request);
	if (!IS_ERR(session)) {
		/* Pairs with attached_session(). */
		smp_store_release(&state->session, session);
	}
	mutex_unlock(&state->attach_lock);
	return PTR_ERR_OR_ZERO(session);
}

static long device_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct backwalk_attach request;

	if (command != BACKWALK_ATTACH)
		return -ENOTTY;
	if (copy_from_user(&request, (void __user *)argument, sizeof(request)))
		return -EFAULT;
	return attach(file->private_data, &request);
}

static vm_fault_t device_fault(struct vm_fault *fault)
{
	struct bw_session *session = attached_session(fault->vma->vm_file);
	pgoff_t copy = fault->pgoff - FIRST_COPY;

	/* mremap can grow a mapping past the size that mmap checked. */
	if (fault->pgoff < bw_ring_pages(&session->ring))
		fault->page = bw_ring_page(&session->ring, fault->pgoff);
	else if (copy < BW_TABLES)
		fault->page = vmalloc_to_page(session->paging.copies.shown + copy * PAGE_SIZE);
	else
		return VM_FAULT_SIGBUS;
	get_page(fault->page);
	return 0;
}

static const struct vm_operations_struct mapping_operations = {
	.fault = device_fault,
};

static int device_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct bw_session *session = attached_session(file);

	if (!session)
		return -ENODEV;
	if (!(vma->vm_flags & VM_SHARED) || (vma->vm_pgoff && vma->vm_pgoff != FIRST_COPY) ||
	    vma_pages(vma) > (vma->vm_pgoff ? BW_TABLES : bw_ring_pages(&session->ring)))
		return -EINVAL;
	vma->vm_ops = &mapping_operations;
	return 0;
}

static int device_open(struct inode *inode, struct file *file)
{
	struct bw_file *state = kzalloc(sizeof(*state), GFP_KERNEL_ACCOUNT);

	if (!state)
		return -ENOMEM;
	mutex_init(&state->attach_lock);
	file->private_data = state;
	return nonseekable_open(inode, file);
}

static int device_release(struct inode *inode, struct file *file)
{
	struct bw_file *state = file->private_data;

	if (state->session)
		bw_detach(state->session);
	kfree(state);
	return 0;
}

static const struct file_operations device_operations = {
	.owner = THIS_MODULE,
	.open = device_open,
	.release = device_release,
	.unlocked_ioctl = device_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = device_mmap,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &device_operations,
};

static int __init backwalk_init(void)
{
	int err = bw_find_symbols();

	return err ?: misc_register(&device);
}
module_init(backwalk_init);

static void __exit backwalk_exit(void)
{
	misc_deregister(&device);
}
module_exit(backwalk_exit);

MODULE_DESCRIPTION("Logs what a replay needs to know of a KVM guest");
MODULE_LICENSE("GPL");
MODULE_VERSION("0.1.0");
