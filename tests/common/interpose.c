/* Preloaded between mrbench and the real libibverbs, to watch its calls and to cause rare failures. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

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
