/*
 * Preloaded to look at the physical pages of each region, without mrbench's own check.
 *   REPORT=1      prints "pages N descending N odd 0|1" for each region of over one page
 *   SEGMENT=N     spins N times for each segment, as a driver with such a cost would
 *   UNPRIVILEGED  the measuring process gives up root, after this file has opened its page map
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static int map;
static uint64_t frames[1 << 14];

__attribute__((constructor)) static void set_up(int argc, char **argv)
{
	map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	if (getenv("UNPRIVILEGED") && argc > 1 && !strcmp(argv[1], "internal-round") && (setuid(1000) || prctl(PR_SET_DUMPABLE, 1)))
		abort();
}

void *ibv_reg_mr(void *pd, void *address, size_t length, int access)
{
	void *(*next)(void *, void *, size_t, int) = dlvsym(RTLD_NEXT, "ibv_reg_mr", "IBVERBS_1.1");
	size_t first = (uintptr_t)address / 4096, pages = length / 4096, descending = 0, segments = 1;

	if (pread(map, frames, 8 * pages, 8 * first) != 8 * pages)
		abort();
	for (size_t at = 1; at < pages; at++) {
		int32_t step = frames[at] - frames[at - 1];

		descending += step == -1;
		segments += step != 1;
	}
	if (getenv("REPORT") && pages > 1)
		fprintf(stderr, "pages %zu descending %zu odd %zu\n", pages, descending, first % 2);
	for (volatile size_t left = segments * atoi(getenv("SEGMENT") ?: "0"); left; left--)
		;
	return next(pd, address, length, access);
}
