/*
 * Follows one of `mrbench startup`'s recipes at its full size on io_uring, as a program would, and prints the nanoseconds.
 *
 *   recipe plain|contiguous|shm|shm-huge touch|populate|registration THREADS CHUNK BYTES
 */
#define _GNU_SOURCE
#include <linux/io_uring.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static const char *faults;
static size_t chunk, part_size;

static void need(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(1);
	}
}

static void *prepare(void *start)
{
	struct io_uring_params params = {0};
	size_t count = part_size / chunk, page = getpagesize();
	struct iovec *chunks = calloc(count, sizeof *chunks);
	int ring = syscall(SYS_io_uring_setup, 1, &params);
	struct io_uring_rsrc_register table = {.nr = count, .flags = IORING_RSRC_REGISTER_SPARSE};
	char *part = start;

	need(!syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS2, &table, sizeof table), "table");
	if (!strcmp(faults, "touch"))
		for (size_t at = 0; at < part_size; at += page)
			((volatile char *)part)[at] = 0;
	if (!strcmp(faults, "populate"))
		need(!madvise(part, part_size, MADV_POPULATE_WRITE), "populate");
	for (size_t i = 0; i < count; i++) {
		struct io_uring_rsrc_update2 slot = {.offset = i, .data = (size_t)&chunks[i], .nr = 1};

		chunks[i] = (struct iovec){part + i * chunk, chunk};
		need(syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS_UPDATE, &slot, sizeof slot) == 1, "register");
	}
	return NULL;
}

/*
 * A hypervisor may take a guest's free memory back, and then make its next use several times slower. Like a sample's
 * repeated tries, the real thing is to meet memory that is there, as on a host with a NIC.
 */
static void use_and_free(size_t size)
{
	char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	need(pages != MAP_FAILED && !madvise(pages, size, MADV_HUGEPAGE) && !madvise(pages, size, MADV_POPULATE_WRITE) &&
		     !munmap(pages, size),
	     "preparing memory");
}

int main(int argc, char **argv)
{
	need(argc == 6, "arguments");
	int threads = atoi(argv[3]), shared = !strncmp(argv[1], "shm", 3), file = -1;
	int huge = !strcmp(argv[1], "contiguous") || !strcmp(argv[1], "shm-huge");
	size_t size = strtoull(argv[5], NULL, 0);
	struct timespec start, end;
	pthread_t team[threads];

	faults = argv[2];
	chunk = strtoull(argv[4], NULL, 0);
	part_size = size / threads;
	use_and_free(size + size / 2);
	clock_gettime(CLOCK_MONOTONIC, &start);
	need(!shared || !ftruncate(file = memfd_create("recipe", 0), size), "memfd");
	char *buffer = mmap((void *)(1UL << 44), size, PROT_READ | PROT_WRITE,
			    shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);

	need(buffer != MAP_FAILED && !madvise(buffer, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE), "mmap");
	for (int i = 0; i < threads; i++)
		need(!pthread_create(&team[i], NULL, prepare, buffer + i * part_size), "pthread_create");
	for (int i = 0; i < threads; i++)
		pthread_join(team[i], NULL);
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("%ld\n", (end.tv_sec - start.tv_sec) * 1000000000L + end.tv_nsec - start.tv_nsec);
	return 0;
}
