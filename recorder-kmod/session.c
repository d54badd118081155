// SPDX-License-Identifier: GPL-2.0-or-later
/* Attaching to a VM, finding its session from a hook, and leaving it as it was. */
#include "backwalk.h"

#include <linux/delay.h>
#include <linux/file.h>
#include <linux/rculist.h>
#include <linux/slab.h>

const struct bw_vendor *bw_vendor;

static LIST_HEAD(sessions);

/* Guards changes to the list, the count and the hooks. It is never held while a VM is awaited. */
static DEFINE_MUTEX(sessions_lock);
static unsigned int hook_users;

/*
 * The result stays valid in an RCU read section, and for as long as the caller holds the vCPU's
 * mutex, as everything under KVM_RUN does.
 */
struct bw_session *bw_session_of(const struct kvm *kvm)
{
	struct bw_session *session, *found = NULL;

	rcu_read_lock();
	list_for_each_entry_rcu(session, &sessions, link) {
		if (session->kvm == kvm) {
			found = session;
			break;
		}
	}
	rcu_read_unlock();
	return found;
}

/* Ends the recording: from now on KVM_RUN fails with EIO. */
void bw_break(struct bw_session *session, const char *cause)
{
	if (!session->broken)
		pr_err_ratelimited("the recording of process %d ends: %s\n",
				   session->kvm->userspace_pid, cause);
	session->broken = true;
	WRITE_ONCE(session->ring.control->broken, 1);
}

static int get_hooks(void)
{
	int err = 0;

	mutex_lock(&sessions_lock);
	if (!hook_users) {
		bw_vendor = strcmp(bw_kvm.ops->name, "kvm_amd") ? &bw_vmx : &bw_svm;
		err = bw_install_hooks();
	}
	if (!err)
		hook_users++;
	mutex_unlock(&sessions_lock);
	return err;
}

static void put_hooks(void)
{
	mutex_lock(&sessions_lock);
	if (!--hook_users)
		bw_remove_hooks();
	mutex_unlock(&sessions_lock);
}

static int check_request(const struct backwalk_attach *request)
{
	if (request->version != BACKWALK_ABI_VERSION) {
		pr_err_ratelimited("the recorder wants interface version %u, and this is %u\n",
				   request->version, BACKWALK_ABI_VERSION);
		return -EPROTO;
	}
	if (request->flags & ~BACKWALK_LOG_PAGING || !is_power_of_2(request->records) ||
	    request->records < BACKWALK_FEWEST_RECORDS || request->records > BACKWALK_MOST_RECORDS)
		return -EINVAL;
	return 0;
}

static int check_vm_file(struct file *file)
{
	struct kvm *kvm = file->private_data;

	if (!file_is_kvm(file))
		return -EBADF;
	/* KVM's own rule: a descriptor that was inherited or passed on gives no access. */
	if (kvm->mm != current->mm)
		return -EPERM;
	if (!*bw_kvm.tdp_enabled) {
		pr_err_ratelimited("nested paging is off: load kvm-amd npt=1 or kvm-intel ept=1\n");
		return -EOPNOTSUPP;
	}
	return 0;
}

static int publish(struct bw_session *session)
{
	struct kvm *kvm = session->kvm;
	int err = 0;

	if (mutex_lock_killable(&kvm->lock))
		return -EINTR;
	if (bw_session_of(kvm)) {
		err = -EBUSY;
	} else if (kvm->created_vcpus) {
		err = -EEXIST;
	} else if (kvm->arch.irqchip_mode != KVM_IRQCHIP_NONE) {
		err = -ENXIO;
	} else {
		/* KVM itself now refuses a second vCPU, so the ring has one writer. */
		session->saved_max_vcpus = kvm->max_vcpus;
		kvm->max_vcpus = 1;
		mutex_lock(&sessions_lock);
		list_add_rcu(&session->link, &sessions);
		mutex_unlock(&sessions_lock);
	}
	mutex_unlock(&kvm->lock);
	return err;
}

static void free_session(struct bw_session *session)
{
	bw_ring_free(&session->ring);
	bw_copies_free(&session->paging.copies);
	kfree(session);
}

struct bw_session *bw_attach(const struct backwalk_attach *request)
{
	struct bw_session *session;
	struct file *vm_file;
	int err = check_request(request);

	if (err)
		return ERR_PTR(err);
	/* The file keeps the VM alive, and the VM keeps kvm-amd or kvm-intel loaded. */
	vm_file = fget(request->vm_fd);
	if (!vm_file)
		return ERR_PTR(-EBADF);
	err = check_vm_file(vm_file);
	if (err)
		goto put_file;

	session = kzalloc(sizeof(*session), GFP_KERNEL_ACCOUNT);
	if (!session) {
		err = -ENOMEM;
		goto put_file;
	}
	session->vm_file = vm_file;
	session->kvm = vm_file->private_data;
	session->log_paging = request->flags & BACKWALK_LOG_PAGING;
	err = bw_ring_init(&session->ring, request->records) ?:
	      bw_copies_init(&session->paging.copies) ?: get_hooks();
	if (err)
		goto undo;
	err = publish(session);
	if (!err)
		return session;

	put_hooks();
undo:
	free_session(session);
put_file:
	fput(vm_file);
	return ERR_PTR(err);
}

static void withdraw(struct bw_session *session)
{
	mutex_lock(&sessions_lock);
	list_del_rcu(&session->link);
	mutex_unlock(&sessions_lock);
}

/* Another thread may be in KVM_RUN. A kick that comes just before an entry is lost, so repeat. */
static void stop_vcpu(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	WRITE_ONCE(session->detaching, true);
	while (!mutex_trylock(&vcpu->mutex)) {
		kvm_vcpu_kick(vcpu);
		usleep_range(1000, 2000);
	}
}

void bw_detach(struct bw_session *session)
{
	struct kvm *kvm = session->kvm;
	struct kvm_vcpu *vcpu;

	/* Under this lock a vCPU either exists, or cannot run before the session is gone. */
	mutex_lock(&kvm->lock);
	vcpu = atomic_read(&kvm->online_vcpus) ? kvm_get_vcpu(kvm, 0) : NULL;
	if (!vcpu) {
		withdraw(session);
		kvm->max_vcpus = session->saved_max_vcpus;
	}
	mutex_unlock(&kvm->lock);

	if (vcpu) {
		stop_vcpu(session, vcpu);
		vcpu_load(vcpu);
		/* Our exits are out of reach beneath a nested guest, and KVM would warn of them. */
		if (bw_runs_nested_guest(vcpu))
			kvm_vm_dead(kvm);
		else
			bw_vendor->disarm(session, vcpu);
		kvm_make_request(KVM_REQ_TLB_FLUSH_GUEST, vcpu);
		vcpu_put(vcpu);
		withdraw(session);
		mutex_unlock(&vcpu->mutex);

		mutex_lock(&kvm->lock);
		kvm->max_vcpus = session->saved_max_vcpus;
		mutex_unlock(&kvm->lock);
	}

	synchronize_rcu();
	put_hooks();
	fput(session->vm_file);
	free_session(session);
}
