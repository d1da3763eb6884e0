/*
 * Preloaded to plant a slow-down: with STRETCH=N, every registration and deregistration takes N percent longer.
 * It covers io_uring, which is reached through syscall(), and verbs. STRETCH=0 has the same overhead and no more.
 * With STRETCH_FROM=BYTES, smaller regions are let be. With STRETCH_SPARES=N, so is every Nth call.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/io_uring.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <x86intrin.h>

static long (*next_syscall)(long, ...);
static double share;
static size_t from, latest_length, spares, registrations;

__attribute__((constructor)) static void set_up(void)
{
	next_syscall = dlsym(RTLD_NEXT, "syscall");
	share = getenv("STRETCH") ? atof(getenv("STRETCH")) / 100 : 0;
	from = getenv("STRETCH_FROM") ? strtoull(getenv("STRETCH_FROM"), NULL, 0) : 0;
	spares = getenv("STRETCH_SPARES") ? atoi(getenv("STRETCH_SPARES")) : 0;
}

/* A spin can only end at a reading of the clock. What it overshoots is taken off the next, so that the average is right. */
static void stretch(uint64_t start, double *owed)
{
	uint64_t end = __rdtsc(), now = end;
	int is_spared = latest_length < from || (spares && registrations % spares == 0);
	double wanted = is_spared ? 0 : (end - start) * share;

	for (*owed += wanted; now - end < *owed;)
		now = __rdtsc();
	*owed -= now - end;
	/* An interrupt in the spin is not an overshoot. */
	if (*owed < -200)
		*owed = 0;
}

long syscall(long number, ...)
{
	static double owed[2];
	long word[6], result;
	va_list words;

	va_start(words, number);
	for (int i = 0; i < 6; i++)
		word[i] = va_arg(words, long);
	va_end(words);
	if (!next_syscall)
		set_up();

	int registers = number == SYS_io_uring_register && word[1] == IORING_REGISTER_BUFFERS;
	int deregisters = number == SYS_io_uring_register && word[1] == IORING_UNREGISTER_BUFFERS;
	uint64_t start = __rdtsc();

	registrations += registers;
	if (registers)
		latest_length = ((struct iovec *)word[2])->iov_len;
	result = next_syscall(number, word[0], word[1], word[2], word[3], word[4], word[5]);
	if (registers || deregisters)
		stretch(start, &owed[registers]);
	return result;
}

void *ibv_reg_mr(void *pd, void *address, size_t length, int access)
{
	static void *(*next)(void *, void *, size_t, int);
	static double owed;

	next = next ?: dlvsym(RTLD_NEXT, "ibv_reg_mr", "IBVERBS_1.1");
	registrations++;
	uint64_t start = __rdtsc();
	void *region = next(pd, address, latest_length = length, access);

	stretch(start, &owed);
	return region;
}

int ibv_dereg_mr(void *region)
{
	static int (*next)(void *);
	static double owed;

	next = next ?: dlvsym(RTLD_NEXT, "ibv_dereg_mr", "IBVERBS_1.1");
	uint64_t start = __rdtsc();
	int error = next(region);

	stretch(start, &owed);
	return error;
}
