/*
 * Preloaded to stand in for the scheduler. Of io_uring's registrations, the second and every EVERY-th after it sleeps for
 * SLEEP microseconds, and schedstat then says that WAITED percent of that was a wait for a CPU. Unless WAITED is 100,
 * schedstat has none of the real waits.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/io_uring.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long waited_ns;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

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
	/* The registration of one page is the one that each process makes beforehand. */
	if (number == SYS_io_uring_register && word[1] == IORING_REGISTER_BUFFERS && ((size_t *)word[2])[1] > 4096 &&
	    calls++ && (calls - 2) % atoi(getenv("EVERY")) == 0) {
		long start = now(), asked = atol(getenv("SLEEP")), percent = atol(getenv("WAITED"));

		usleep(asked);
		waited_ns += percent == 100 ? now() - start : asked * 10 * percent;
	}
	return next(number, word[0], word[1], word[2], word[3], word[4], word[5]);
}

ssize_t pread64(int file, void *buffer, size_t size, off64_t offset)
{
	ssize_t (*next)(int, void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pread64");
	char link[32], path[64] = "";
	long real_ns = 0;

	snprintf(link, sizeof link, "/proc/self/fd/%d", file);
	if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/schedstat"))
		return next(file, buffer, size, offset);
	if (atoi(getenv("WAITED")) == 100 && next(file, buffer, size, offset) > 0)
		sscanf(buffer, "%*s %ld", &real_ns);
	return snprintf(buffer, size, "1 %ld 1\n", real_ns + waited_ns);
}
