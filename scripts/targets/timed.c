/*
 * A program to trace, which times its own calls: timed DEPTH CALLS SIZE...
 * It makes them from DEPTH frames below main, and prints each size's medians for reg and dereg.
 */
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#define MOST_CALLS 1000

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

static int rising(const void *a, const void *b) { return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b); }

static void measure(int depth, struct ibv_pd *pd, int calls, size_t size)
{
	static long times[2][MOST_CALLS];
	char *buffer;

	if (depth > 1) {
		measure(depth - 1, pd, calls, size);
		return;
	}
	buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (madvise(buffer, size, MADV_NOHUGEPAGE) || madvise(buffer, size, MADV_POPULATE_WRITE))
		exit(1);
	for (int call = 0; call < calls; call++) {
		long start = now();
		struct ibv_mr *mr = ibv_reg_mr(pd, buffer, size, IBV_ACCESS_LOCAL_WRITE);
		long between = now();

		if (!mr || ibv_dereg_mr(mr))
			exit(1);
		times[1][call] = now() - between;
		times[0][call] = between - start;
	}
	for (int op = 0; op < 2; op++)
		qsort(times[op], calls, sizeof(long), rising);
	printf("%zu %ld %ld\n", size, times[0][calls / 2], times[1][calls / 2]);
}

int main(int count, char **words)
{
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(*ibv_get_device_list(NULL)));

	if (count < 4 || atoi(words[2]) > MOST_CALLS)
		return 2;
	for (int at = 3; at < count; at++)
		measure(atoi(words[1]), pd, atoi(words[2]), atol(words[at]));
	return 0;
}
