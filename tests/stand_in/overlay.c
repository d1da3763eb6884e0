/*
 * Preloaded to play another host: whatever exists under $OVERLAY is read in place of the file of that absolute path.
 * With WATCH set, it logs each reading of smaps. With MANY_CPUS set, it logs changes of affinity and does not make them.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static const char *overlaid(const char *path)
{
	static __thread char own[PATH_MAX];

	if (!path || *path != '/')
		return path;
	snprintf(own, sizeof(own), "%s%s", getenv("OVERLAY"), path);
	return faccessat(AT_FDCWD, own, F_OK, AT_SYMLINK_NOFOLLOW) ? path : own;
}

int open64(const char *path, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);
	int mode = va_arg(rest, int);
	va_end(rest);
	if (getenv("WATCH") && !strcmp(path, "/proc/self/smaps"))
		fputs("reading smaps\n", stderr);
	return NEXT(open64)(overlaid(path), flags, mode);
}

DIR *opendir(const char *path) { return NEXT(opendir)(overlaid(path)); }
ssize_t readlink(const char *path, char *out, size_t size) { return NEXT(readlink)(overlaid(path), out, size); }

int statx(int folder, const char *path, int flags, unsigned mask, struct statx *out)
{
	return NEXT(statx)(folder, overlaid(path), flags, mask, out);
}

long syscall(long number, ...)
{
	long word[6];
	va_list words;

	va_start(words, number);
	for (int i = 0; i < 6; i++)
		word[i] = va_arg(words, long);
	va_end(words);
	if (number != SYS_sched_setaffinity || !getenv("MANY_CPUS"))
		return NEXT(syscall)(number, word[0], word[1], word[2], word[3], word[4], word[5]);
	for (long cpu = 0; cpu < word[1] * 8; cpu++)
		if (((char *)word[2])[cpu / 8] >> cpu % 8 & 1)
			fprintf(stderr, "running on %ld\n", cpu);
	return 0;
}
