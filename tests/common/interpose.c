/* Preloaded between mrbench and the real libraries, to watch its calls and to cause rare failures. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/io_uring.h>
#include <linux/netlink.h>
#include <poll.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

static void *real(const char *name)
{
	return dlvsym(RTLD_NEXT, name, "IBVERBS_1.1");
}

/* With WATCH set, prints each region's place in its page, its length and its access flags. */
void *ibv_reg_mr(void *pd, void *address, size_t length, int access)
{
	void *(*next)(void *, void *, size_t, int) = real("ibv_reg_mr");

	if (getenv("WATCH"))
		fprintf(stderr, "region %lu %zu %#x\n", (uintptr_t)address % 4096, length, access);
	return next(pd, address, length, access);
}

static long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* DEREG_SLEEPS or DEREG_SPINS adds that many microseconds to each deregistration or, with ONLY_EVERY=N, to each Nth. */
static void delay(void)
{
	static int calls;

	if (getenv("ONLY_EVERY") && ++calls % atoi(getenv("ONLY_EVERY")))
		return;
	if (getenv("DEREG_SLEEPS"))
		nanosleep(&(struct timespec){0, 1000 * atol(getenv("DEREG_SLEEPS"))}, NULL);
	if (getenv("DEREG_SPINS"))
		for (long end = microseconds() + atol(getenv("DEREG_SPINS")); microseconds() < end;)
			;
}

/* This is beneath libibverbs, as a driver is. With NO_ROOM, each registration fails there. */
int ioctl(int file, unsigned long request, struct ib_uverbs_ioctl_hdr *call)
{
	int (*next)(int, unsigned long, void *) = dlsym(RTLD_NEXT, "ioctl");

	if (request == RDMA_VERBS_IOCTL && call->object_id == UVERBS_OBJECT_MR && call->method_id == UVERBS_METHOD_MR_DESTROY)
		delay();
	for (int at = 0; request == RDMA_VERBS_IOCTL && call->object_id == UVERBS_OBJECT_DEVICE && at < call->num_attrs; at++)
		if (call->attrs[at].attr_id == UVERBS_ATTR_WRITE_CMD && call->attrs[at].data == IB_USER_VERBS_CMD_REG_MR && getenv("NO_ROOM"))
			return errno = ENOMEM, -1;
	return next(file, request, call);
}

/*
 * With FAIL_DEREG=N, the Nth deregistration fails as libibverbs does: it returns EBUSY, and the region stays.
 * The next one says whether it is for the same region.
 */
int ibv_dereg_mr(void *mr)
{
	static int calls;
	static void *refused;
	int (*next)(void *) = real("ibv_dereg_mr");

	if (refused == mr)
		fputs("the refused region is deregistered again\n", stderr);
	refused = getenv("FAIL_DEREG") && ++calls == atoi(getenv("FAIL_DEREG")) ? mr : NULL;
	errno = 0;
	return refused ? EBUSY : next(mr);
}

/*
 * At each io_uring registration: with SIGN set, prints that and the CPU; with DIE_AT=N, the Nth is fatal;
 * with HANG_AT=BYTES, one of that length never returns.
 */
long syscall(long number, ...)
{
	static int calls;
	long (*next)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	long word[6];
	va_list words;

	va_start(words, number);
	for (int i = 0; i < 6; i++)
		word[i] = va_arg(words, long);
	va_end(words);
	if (number == SYS_io_uring_register && word[1] == IORING_REGISTER_BUFFERS) {
		if (getenv("SIGN"))
			fprintf(stderr, "call %s %d\n", getenv("SIGN"), sched_getcpu());
		if (getenv("DIE_AT") && ++calls == atoi(getenv("DIE_AT")))
			raise(SIGKILL);
		while (getenv("HANG_AT") && ((struct iovec *)word[2])->iov_len == strtoul(getenv("HANG_AT"), NULL, 0))
			poll(NULL, 0, -1);
	}
	return next(number, word[0], word[1], word[2], word[3], word[4], word[5]);
}

/*
 * With OLD_KERNEL set, libibverbs cannot ask whether fork protection is needed, as before Linux 5.13.
 * From rdma-core 51, RDMAV_FORK_SAFE otherwise does nothing.
 */
int socket(int family, int type, int protocol)
{
	int (*next)(int, int, int) = dlsym(RTLD_NEXT, "socket");

	if (family != AF_NETLINK || protocol != NETLINK_RDMA || !getenv("OLD_KERNEL"))
		return next(family, type, protocol);
	errno = EPROTONOSUPPORT;
	return -1;
}
