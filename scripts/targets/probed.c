/*
 * probed unmap: prints the median time of unmapping one page.
 * probed copies COUNT FUNCTION...: holds that many idle probes of each function, as the other CPUs of a large host
 * would, prints a line, and waits. A name after % gets a return probe.
 */
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define TRIES 201

static int rising(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static int unmap(void)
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

int main(int count, char **words)
{
	struct perf_event_attr probe = {.size = sizeof probe, .disabled = 1};

	if (count == 2 && !strcmp(words[1], "unmap"))
		return unmap();
	if (count < 4 || fscanf(fopen("/sys/bus/event_source/devices/kprobe/type", "r"), "%u", &probe.type) != 1)
		return 2;
	for (int at = 3; at < count; at++) {
		probe.config = *words[at] == '%';
		probe.kprobe_func = (unsigned long)words[at] + probe.config;
		for (int copy = atoi(words[2]); copy > 0; copy--)
			if (syscall(SYS_perf_event_open, &probe, -1, 0, -1, 0) < 0)
				return perror(words[at]), 1;
	}
	fputs("watching\n", stderr);
	return pause();
}
