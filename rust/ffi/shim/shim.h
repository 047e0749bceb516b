/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What Rust needs of the kernel and cannot reach by itself: macros, inline functions and static
 * calls. bindgen reads this file, and takes what bindgen_allowlist names.
 */
#ifndef RFTRACE_SHIM_H
#define RFTRACE_SHIM_H

#include <linux/cgroup.h>
#include <linux/cpu.h>
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/ftrace.h>
#include <linux/kallsyms.h>
#include <linux/kdebug.h>
#include <linux/kprobes.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/sched.h>
#include <linux/trace_clock.h>
#include <linux/tracepoint.h>
#include <linux/version.h>

#include "fetch.h"
#include "graph_registers.h"
#include "trampoline.h"

#ifdef CONFIG_ARM64
#include "arm64.h"
#else
#include "x86_64.h"
#endif

static const unsigned int RFTRACE_PREEMPT_MASK = PREEMPT_MASK;
static const unsigned int RFTRACE_SOFTIRQ_MASK = SOFTIRQ_MASK;
static const unsigned int RFTRACE_HARDIRQ_MASK = HARDIRQ_MASK;
static const unsigned int RFTRACE_NMI_MASK = NMI_MASK;
/* The top bit of the count, so it also tells how wide the count is. */
static const unsigned int RFTRACE_PREEMPT_RESCHED_BIT = __builtin_ctzl(PREEMPT_NEED_RESCHED);

static const unsigned char RFTRACE_IDLE_PREEMPT_DEPTH = PREEMPT_DISABLE_OFFSET;
/* PREEMPT_RT keeps the count's softirq bits in the task. Otherwise this is 0. */
#ifdef CONFIG_PREEMPT_RT
static const size_t RFTRACE_TASK_SOFTIRQ_OFFSET = offsetof(struct task_struct, softirq_disable_cnt);
#else
static const size_t RFTRACE_TASK_SOFTIRQ_OFFSET = 0;
#endif

static const unsigned int RFTRACE_TIF_NEED_RESCHED = _TIF_NEED_RESCHED;
#ifdef CONFIG_ARCH_HAS_PREEMPT_LAZY
static const unsigned int RFTRACE_TIF_NEED_RESCHED_LAZY = _TIF_NEED_RESCHED_LAZY;
#else
static const unsigned int RFTRACE_TIF_NEED_RESCHED_LAZY = 0;
#endif

static const unsigned int RFTRACE_FMODE_READ = FMODE_READ;
static const unsigned int RFTRACE_FMODE_WRITE = FMODE_WRITE;
static const unsigned int RFTRACE_POLL_READABLE = EPOLLIN | EPOLLRDNORM;
static const unsigned int RFTRACE_POLL_WRITABLE = EPOLLOUT | EPOLLWRNORM;
static const unsigned int RFTRACE_OPS_ENABLED = FTRACE_OPS_FL_ENABLED;
static const size_t RFTRACE_SYMBOL_LENGTH = KSYM_SYMBOL_LEN;
/* No header shows it: a recursion guard, which turns preemption off, surrounds return callbacks. */
static const bool RFTRACE_RETURNS_ARE_GUARDED = LINUX_VERSION_CODE >= KERNEL_VERSION(7, 3, 0);
/* Nor this: until SRCU came to protect them, tracepoints turned preemption off around their probes. */
static const unsigned int RFTRACE_TRACEPOINT_PREEMPT_DEPTH =
	LINUX_VERSION_CODE < KERNEL_VERSION(7, 0, 0) ? PREEMPT_DISABLE_OFFSET : 0;
/* Nor this: SHADOW_STACK_SIZE in kernel/trace/fgraph.c. */
static const size_t RFTRACE_RETURN_STACK_BYTES =
	LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0) ? PAGE_SIZE : SZ_4K;
static const bool RFTRACE_KRETPROBES_PRECEDE_SITES = KRETPROBES_PRECEDE_SITES;
static const unsigned int RFTRACE_TASK_DEAD = TASK_DEAD;
static const unsigned int RFTRACE_TASK_SLEEPING = TASK_INTERRUPTIBLE;
static const unsigned int RFTRACE_TASK_UNINTERRUPTIBLE = TASK_UNINTERRUPTIBLE | TASK_RTLOCK_WAIT;

/* unexported.c */
const char *rftrace_bind_unexported(unsigned long kallsyms_lookup_name_address);
unsigned long rftrace_kallsyms_lookup_name(const char *name);
int rftrace_kallsyms_on_each_symbol(int (*fn)(void *, const char *, unsigned long), void *data);
unsigned long rftrace_ftrace_location_range(unsigned long start, unsigned long end);
int rftrace_register_ftrace_graph(struct fgraph_ops *gops);
void rftrace_unregister_ftrace_graph(struct fgraph_ops *gops);
bool rftrace_fgraph_abandon(struct fgraph_ops *gops);
unsigned long *rftrace_fgraph_get_task_var(struct fgraph_ops *gops);
struct task_struct *rftrace_idle_task(unsigned int cpu);
void *rftrace_fgraph_reserve_data(int idx, int size);
void *rftrace_fgraph_retrieve_data(int idx, int *size);
const struct ftrace_ret_stack *rftrace_graph_frame(int from_top);
unsigned long rftrace_true_caller(unsigned long caller, struct ftrace_regs *fregs,
				  unsigned long kretprobe_trampoline);
struct dentry *rftrace_tracefs_create_dir(const char *name, struct dentry *parent);
struct dentry *rftrace_tracefs_create_file(const char *name, umode_t mode, struct dentry *parent,
					   void *data, const struct file_operations *fops);
void rftrace_tracefs_remove(struct dentry *dentry);
int rftrace_task_call_func(struct task_struct *task, int (*function)(struct task_struct *, void *),
			   void *data);
unsigned int rftrace_task_stack_trace(struct task_struct *task, unsigned long *addresses,
				      unsigned int capacity);
void rftrace_kernel_callers(unsigned long *addresses, unsigned int capacity);
bool rftrace_is_module_address(unsigned long address);
void *rftrace_vmalloc_node(size_t size, gfp_t flags, int node);

/* crash.c */
static const unsigned int RFTRACE_DIE_OOPS = DIE_OOPS;
void rftrace_crash_register(struct notifier_block *on_die, struct notifier_block *on_panic);
void rftrace_crash_unregister(struct notifier_block *on_die, struct notifier_block *on_panic);
void rftrace_print_dump_line(u16 id, u32 number, const u8 *text, int length);

/* errors.c */
int rftrace_syscall_number(void);
long rftrace_syscall_error(void);
bool rftrace_syscall_is_32_bit(void);
bool rftrace_has_seccomp_filter(void);
bool rftrace_is_ptraced(void);
bool rftrace_has_signal_work(void);
bool rftrace_signal_is_handled(const void *action, bool *has_sa_restart);
int rftrace_io_uring_result(const void *request, u8 *opcode);

/* locks.c */
static const unsigned long RFTRACE_LOCK_KIND_MASK = 3;
unsigned long rftrace_contended_lock(void *lock, unsigned int flags);
unsigned long rftrace_blocking_lock(struct task_struct *task);
bool rftrace_guarded_lock_holder(unsigned long lock, struct task_struct **task,
				 unsigned int *readers);

/* tracefs.c */
extern struct module rftrace_opening_module;
void rftrace_lock_opens(void);
void rftrace_unlock_opens(void);
bool rftrace_find_unopenable_fops(struct dentry *sibling);
void rftrace_allow_opens(struct dentry *dentry, void *entry);
void rftrace_forbid_opens(struct dentry *dentry);
void rftrace_replace_fops(struct file *file, const struct file_operations *fops);
int rftrace_tracefs_locked_down(void);
void rftrace_attach_instances(struct dentry *directory, int (*mkdir)(void *, const char *),
			      int (*rmdir)(void *, struct dentry *), void *data);
void rftrace_detach_instances(struct dentry *directory);
void rftrace_poll_wait(struct file *file, struct poll_table_struct *table);
void rftrace_wake_pollers_in(unsigned int milliseconds);
void rftrace_stop_waking_pollers(void);
unsigned long rftrace_copy_to_user(void __user *to, const void *from, unsigned long length);
unsigned long rftrace_copy_from_user(void *to, const void __user *from, unsigned long length);

/* recursion.c */
struct rftrace_guard {
	unsigned long irq_flags, trace_recursion;
	bool was_guarded, has_paused_fgraph;
};

bool rftrace_is_guarded(void);
void rftrace_guard_enter(struct rftrace_guard *guard, bool hides_from_fgraph);
void rftrace_guard_exit(const struct rftrace_guard *guard);
unsigned int rftrace_guarded_stack_trace(unsigned long *addresses, unsigned int capacity);
void rftrace_guarded_kernel_callers(unsigned long *addresses, unsigned int capacity);
u64 rftrace_guarded_monotonic_ns(void);

/* tasks.c */
struct cgroup;
bool rftrace_in_initial_pid_namespace(void);
pid_t rftrace_pid_from_namespace(pid_t pid);
pid_t rftrace_pid_to_namespace(pid_t pid);
size_t rftrace_thread_count(void);
bool rftrace_pid_exists(pid_t pid);
struct cgroup *rftrace_cgroup_get(const char *path, int *error);
void rftrace_cgroup_put(struct cgroup *cgroup);
bool rftrace_task_under_cgroup(struct task_struct *task, struct cgroup *cgroup);
void *rftrace_pid_namespace_get(void);
void rftrace_pid_namespace_put(void *namespace);
u64 rftrace_task_ids_in(struct task_struct *task, void *namespace);
void rftrace_clear_task_vars(size_t offset);
unsigned int rftrace_locked_task_state(struct task_struct *task);
pid_t rftrace_call_on_next_task(pid_t first, int (*function)(struct task_struct *, void *),
				void *data);
unsigned int rftrace_task_state_index(struct task_struct *task, unsigned int state);
void rftrace_tracepoint_synchronize(void);

/* suspend.c */
static const bool RFTRACE_IDLE_STOPS_SCHED_CLOCK =
	IS_ENABLED(CONFIG_GENERIC_SCHED_CLOCK) && IS_ENABLED(CONFIG_SUSPEND);
int rftrace_syscore_register(void (*function)(void *, bool), void *data);
void rftrace_syscore_unregister(void);

/* worker.c */
struct task_struct *rftrace_worker_start(int (*run)(void *), void *data, const char *name,
					 int name_length, int *error);
void rftrace_worker_stop(struct task_struct *task);
void rftrace_worker_raise_priority(struct task_struct *task);
bool rftrace_worker_rest(unsigned int milliseconds);

/* fgraph.c */
/* One for the top level, and one for each directory in instances/. */
#define RFTRACE_SLOTS 17

/* Each slot has a hook, and the graph trampoline has three; see fgraph/entry.rs. */
#define RFTRACE_TRAMPOLINE_HOOK RFTRACE_SLOTS
#define RFTRACE_FAST_HOOK (RFTRACE_SLOTS + 1)
#define RFTRACE_DELEGATE_HOOK (RFTRACE_SLOTS + 2)
#define RFTRACE_HOOKS (RFTRACE_SLOTS + 3)

/* The handler of a calibration's calls, and the value that the task's variable has for them. */
struct rftrace_stand_in {
	unsigned int slot, fast_index;
	void *hook, *fast_hook;
	/* NULL unless the slot has the graph trampoline. */
	const void *trampoline_state;
	unsigned long *task_var, value;
	bool has_foreign_frames;
};

extern char rftrace_hooks_symbol asm("rftrace_hooks");
void rftrace_count_overrun(const struct ftrace_graph_ent *event, int index);
void rftrace_set_hook(unsigned int slot, void *hook);
u64 rftrace_time_empty_calls(unsigned int calls, bool is_nested,
			     const struct rftrace_stand_in *stand_in);

/* helpers.c */
void rftrace_arguments(struct ftrace_regs *fregs, u64 *arguments);
extern struct module rftrace_this_module asm("__this_module");
const char *rftrace_kernel_release(void);
bool rftrace_try_hold_self(void);
struct module *rftrace_next_live_module(struct module *held);
#define RFTRACE_BUILD_ID_BYTES 20
const u8 *rftrace_module_build_id(const struct module *mod);
void rftrace_nmi_begins(void);
u64 rftrace_nmi_duration(void);
void rftrace_cond_resched(void);
bool rftrace_fatal_signal_pending(void);
bool rftrace_sleep_interruptible(unsigned int milliseconds);
void rftrace_sleep_forever(void);
void rftrace_synchronize_rcu(void);
void rftrace_synchronize_rcu_tasks(void);
unsigned long rftrace_total_pages(void);
void *rftrace_alloc_zeroed_pages(size_t size);
void *rftrace_alloc_zeroed_pages_near(size_t size, unsigned int cpu);
void *rftrace_alloc_zeroed_pages_per_cpu(size_t bytes_per_cpu);
void *rftrace_map_both(const void *first, size_t first_pages, const void *second,
		       size_t second_pages);
void rftrace_unmap(void *start);
void rftrace_free_pages(void *pages);
void __percpu *rftrace_alloc_percpu_pointer(void);
void rftrace_free_percpu_pointer(void __percpu *pointer);
void *rftrace_per_cpu_ptr(void __percpu *pointer, unsigned int cpu);
unsigned int rftrace_cpu_id_limit(void);
unsigned int rftrace_online_cpu_count(void);
bool rftrace_cpu_possible(unsigned int cpu);
bool rftrace_cpu_online(unsigned int cpu);
void rftrace_cpus_read_lock(void);
void rftrace_cpus_read_unlock(void);
int rftrace_cpuhp_add(int (*prepare)(unsigned int, struct hlist_node *), struct hlist_node *node);
void rftrace_cpuhp_remove(int state, struct hlist_node *node);
int rftrace_print_pointer(char *buffer, size_t size, unsigned long address);

/* parameters.c */
extern char *rftrace_parameter_tracer;
extern char *rftrace_parameter_filter;
extern char *rftrace_parameter_hook;
extern char *rftrace_parameter_buffer_size_kb;
extern unsigned short rftrace_parameter_dump_kb;

#endif
