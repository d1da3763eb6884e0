/* Prints the median time of unmapping one page. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#define TRIES 201

static int rising(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(void)
{
	int times[TRIES];

	for (int at = 0; at < TRIES; at++) {
		void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
		struct timespec start, end;

		clock_gettime(CLOCK_MONOTONIC, &start);
		munmap(page, 4096);
		clock_gettime(CLOCK_MONOTONIC, &end);
		times[at] = (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
	}
	qsort(times, TRIES, sizeof(int), rising);
	return printf("%d\n", times[TRIES / 2]) < 0;
}
